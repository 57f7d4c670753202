"""The fault run: workers on one SQLite store meet kills, a full disk and a wrong clock, then are checked."""
