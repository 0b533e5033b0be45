"""What the AVR's assembly functions share: their loops, and the reach of a branch."""

from typing import NamedTuple

#: A conditional branch goes back at most this many words, counted from the word after it. Every
#: instruction that we use takes one word, but for `call`, which takes two. RJMP reaches 2,048
#: words, which is more than any function has.
BRANCH_REACH = 64
#: The farthest that LDD reaches from its pointer, in bytes.
LDD_REACH = 63
#: The cycles of pushing a register and popping it again.
SAVE_CYCLES = 4


class CountedLoop(NamedTuple):
    """A loop that counts down in a register, and if need be in the one after it too."""

    times: int
    #: The words of its body, or None if that is not counted and may be beyond a branch's reach.
    body_words: int | None = None

    @property
    def counts_in_two_bytes(self) -> bool:
        return self.times > 256

    @property
    def is_near(self) -> bool:
        """Whether one conditional branch can close it. If not, it takes an RJMP as well."""
        closing_words = 3 if self.counts_in_two_bytes else 2
        return self.body_words is not None and self.body_words + closing_words <= BRANCH_REACH

    @property
    def cycles(self) -> int:
        """What the counting and branching of all its passes take."""
        if self.times == 1:
            return 0
        # A pass ends with a decrement and a taken branch, or else a branch not taken and an RJMP.
        each_pass = 3 if self.is_near else 4
        if self.counts_in_two_bytes:
            each_pass += 1
        return self.times * each_pass
