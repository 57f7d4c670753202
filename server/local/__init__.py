"""For someone at this machine: its browser, an inbox on loopback, and finding a server that runs."""
