"""The text of [[rule]], [[route]] and [[upstream]] tables."""


FIXED = 'fixed = {{ limit = {}, window = "1m" }}'.format


def rule(name, *lines):
    return f'[[rule]]\nname = "{name}"\n' + "\n".join(lines) + "\n"


def route(name, path, *lines):
    return f'[[route]]\nname = "{name}"\npath = "{path}"\n' + "\n".join(lines) + "\n"


def pool(name, servers, more=""):
    return f"[[upstream]]\nname = '{name}'\nservers = {servers!r}\n{more}\n"
