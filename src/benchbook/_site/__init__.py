"""Building studies into a site."""
