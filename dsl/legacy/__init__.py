"""WinBUGS, OpenBUGS and JAGS projects: reading them, converting them and serving their clients."""
