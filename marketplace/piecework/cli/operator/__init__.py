"""Running a marketplace, and overseeing its accounts."""
