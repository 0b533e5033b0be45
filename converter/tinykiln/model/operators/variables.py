"""READ_VARIABLE and ASSIGN_VARIABLE, as the reader leaves them: copies from and to a state."""

from dataclasses import replace

from tinykiln.model.graph import Array
from tinykiln.model.operators.base import ANY_INPUT, ANY_OUTPUT, operator
from tinykiln.model.operators.quantization import same_type
from tinykiln.model.operators.reshape import same_size
from tinykiln.model.operators.slicing import Viewing
from tinykiln.model.operators.traits import Traits


class Copy(Viewing):
    traits = Traits(keeps_scale=True)
    rules = (same_type, same_size)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.output.shape)


@operator("READ_VARIABLE")
class Read(Copy):
    takes = (replace(ANY_INPUT, role="variable", state=True),)


@operator("ASSIGN_VARIABLE")
class Assign(Copy):
    gives = replace(ANY_OUTPUT, role="variable", state=True)
