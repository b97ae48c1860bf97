"""What sellers and customers import. It never loads the server."""
