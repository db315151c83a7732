"""The functions of `kernels`, compiled."""

from numba.extending import register_jitable

from hh_core.compiling import kernel
from sk_hh.selection import kernels

# Reassociation lets the sum over neighbours be vectorised.
register_jitable(error_model="numpy", fastmath={"reassoc"})(kernels.prepend_slot)
for helper in (kernels.evaluate_schedule, kernels.fill_first_slot, kernels.reorder_slots):
    register_jitable(error_model="numpy")(helper)

compute_weights = kernel(kernels.compute_weights)
add_weighted_rows = kernel(kernels.add_weighted_rows)
extend_schedules = kernel(kernels.extend_schedules)
