# The plugin is part of the Python module, so that both NPU routes share one CANN loader.
target_sources(_native PRIVATE
  api.cc bindings.cc buffer.cc client.cc executable.cc plan.cc stream.cc)
