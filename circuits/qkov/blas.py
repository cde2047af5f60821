"""Keep NumPy's products on one thread. They are small, and its idle threads would spin against
torch's.
"""

from threadpoolctl import ThreadpoolController

from circuits.runtime.threads import SharedSetting

_BLAS = ThreadpoolController().select(user_api="blas")

one_blas_thread = SharedSetting(lambda: _BLAS.limit(limits=1))
