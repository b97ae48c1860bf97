"""PostgreSQL: connections, group commit, encryption, tables and migrations."""
