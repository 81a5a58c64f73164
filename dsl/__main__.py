from dsl.cli import app

app(prog_name="dsl")
