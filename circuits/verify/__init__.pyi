from .exhaustive import exhaustive as exhaustive
from .searching import search as search
from .verification import Verification as Verification
