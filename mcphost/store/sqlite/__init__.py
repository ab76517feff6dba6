"""The default store: SQLite files in the state folder, with sessions and rate windows in memory."""
