"""The marketplace server. Nothing in it is a public Python interface."""
