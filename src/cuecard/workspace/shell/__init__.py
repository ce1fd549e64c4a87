"""What can be known about a shell command without running it. This is the only reader of shell text.

`script.parse` splits a command line into parts. Each has a `command`, which is made of `words`. `patterns`
matches parts against `Bash(...)` rules. `files` finds what they are known to read and write, `unnamed` what
they may reach besides, `carried` what a merge, a patch or an archive holds, and `guesses` what else they may
concern. `read_only` lists the commands that do nothing more. Features get all this from `call.effects`.

A run's first command waits for these modules, so they compile no regular expression until it is used.
"""
