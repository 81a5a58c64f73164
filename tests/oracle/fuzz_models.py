"""Coverage-guided fuzzing of model text, through parsing, binding and the rewrites. It needs atheris.

python tests/oracle/fuzz_models.py -max_total_time=300 -timeout=20
"""

import sys

import atheris

with atheris.instrument_imports(include=["dsl.grammar", "dsl.backend.binding"]):
    from mangled_models import accepted, mangled

    import dsl.model  # noqa: F401


def fuzz(choices):
    if choices:
        accepted(*mangled(choices))


atheris.Setup([*sys.argv, "-max_len=17", "-len_control=0"], fuzz)
atheris.Fuzz()
