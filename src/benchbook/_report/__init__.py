"""Tables and plots of results. Nothing here measures."""
