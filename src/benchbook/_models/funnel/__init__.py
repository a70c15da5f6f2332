"""The export funnel: its stages, its report, the reader of reports, and the dashboard."""
