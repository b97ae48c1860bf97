"""Live progress and text: from the process that runs an attempt to its readers, on any process."""
