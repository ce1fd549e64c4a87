"""Allow, ask and deny rules in Claude Code's syntax, and the built-in questions about sensitive files.

`loading` reads each `guard_file`, other tools' through `translations`, and puts what is trusted into a
`RuleSet`. `policy` judges a call's effects by it, with `commands` for the parts of a shell command.
`suggestions` words the rule that "always" keeps in `saved`. `sensitive` and `git_output` are features of
their own. The rules' syntax and matching are in `workspace`, since hooks use them.
"""
