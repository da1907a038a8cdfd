"""Everything that Sidework keeps, and all its SQL, over an SQLite or a PostgreSQL driver."""
