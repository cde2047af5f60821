"""The functions that a printed program may call, as they are copied into its file."""

_SOURCE = """\
def number(token):
    return int(token) if str(token).removeprefix('-').isdecimal() else nan


def name(value, prefix=''):
    return None if isnan(value) else prefix + str(int(value))


def rank(token, order):
    return order.index(token) if token in order else nan


def only(values, default=None):
    return values[0] if len(set(values)) == 1 else default


def first(values, default=None):
    return values[0] if values else default


def last(values, default=None):
    return values[-1] if values else default


def smallest(pairs, default=None):
    sized = [pair for pair in pairs if not isnan(pair[0])]
    return min(sized, key=lambda pair: pair[0])[1] if sized else default


def largest(pairs, default=None):
    sized = [pair for pair in pairs if not isnan(pair[0])]
    return max(sized, key=lambda pair: pair[0])[1] if sized else default


def commonest(values):
    return max(dict.fromkeys(values), key=values.count, default=None)


def rarest(values):
    return min(dict.fromkeys(values), key=values.count, default=None)
"""

HELPERS = {text[4 : text.index("(")]: text.strip() for text in _SOURCE.split("\n\n\n")}
