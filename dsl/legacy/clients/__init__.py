"""`dsl-jags` and `dsl-openbugs`: executables that R and MATLAB packages can call in place of the originals.

`console.py` runs a script, `session.py` holds the commands that both languages have, and `jags.py` and
`openbugs.py` add their own. None of those imports the compiler before a script says to compile, because
runjags starts us seven times to check syntax. `chains.py` turns what a script asks for into a fit.
"""
