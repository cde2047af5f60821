import models
from circuits import Vocab


class Largest(models.Task):
    length = 3
    vocab = Vocab.of(range(3))

    def answer(self, words):
        return words.amax(1)
