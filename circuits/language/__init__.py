"""One tree of expressions, for conditions on positions, attention rules and programs.

| Files | Job |
|---|---|
| `tree`, `values`, `printer`, `interpreter` | Save, print and evaluate any kind of expression |
| `expr`, `inputs`, `functions`, `tables`, `attention`, `gathers`, `variables` | The kinds |
| `places`, `patterns` | Functions that build named conditions and rules, and their words |
| `conditions`, `program`, `listing` | An expression as a `Where`, and as a `Program` |
"""

from circuits.language import migration
from circuits.language.tree import BUILDERS

BUILDERS[1] = migration.VERSION_1
