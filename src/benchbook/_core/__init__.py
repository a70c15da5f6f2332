"""What every other part uses: errors, statistics, the machine, and records with their files."""
