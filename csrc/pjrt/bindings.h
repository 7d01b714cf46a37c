// What Python needs to load the plugin and to write a plan.
#pragma once

#include <nanobind/nanobind.h>

namespace jax_cann::pjrt {

void Bind(nanobind::module_& m);

}  // namespace jax_cann::pjrt
