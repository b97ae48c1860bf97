"""Who should do the work. Pure: no database, network or clock."""
