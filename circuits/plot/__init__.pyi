from .charts import bars as bars
from .charts import lines as lines
from .charts import scatter as scatter
from .diagram import diagram as diagram
from .flows import Diagram as Diagram
from .flows import Flow as Flow
from .graph import circuit as circuit
from .grids import attention as attention
from .grids import heatmap as heatmap
from .layers import layers as layers
from .triangles import simplex as simplex

__all__: list[str]
