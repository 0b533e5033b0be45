"""READ_VARIABLE and ASSIGN_VARIABLE, as the reader leaves them: copies from and to a state."""

from dataclasses import replace

from tinykiln.model.graph import Array
from tinykiln.model.operators.base import ANY_INPUT, ANY_OUTPUT, operator
from tinykiln.model.operators.quantization import same_type
from tinykiln.model.operators.reshape import same_size
from tinykiln.model.operators.slicing import Viewing
from tinykiln.model.operators.traits import Traits


class Copy(Viewing):
    """Copies a whole tensor to or from a variable, which keeps its value between invokes."""

    traits = Traits(keeps_scale=True)
    rules = (same_type, same_size)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.output.shape)


@operator("READ_VARIABLE")
class Read(Copy):
    """Copies a variable's present value to the output."""

    takes = (replace(ANY_INPUT, role="variable", state=True),)


@operator("ASSIGN_VARIABLE")
class Assign(Copy):
    """Stores the input in a variable."""

    gives = replace(ANY_OUTPUT, role="variable", state=True)
