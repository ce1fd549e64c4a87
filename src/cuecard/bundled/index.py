"""The bundled extensions in load order, by the names that `disabledExtensions` takes."""

from cuecard.bundled import plan, task
from cuecard.bundled.tools import bash, edit, glob, grep, read, write

BUNDLED = {
    "read": read.setup,
    "write": write.setup,
    "edit": edit.setup,
    "bash": bash.setup,
    "grep": grep.setup,
    "glob": glob.setup,
    "task": task.setup,
    "plan": plan.setup,
}
