# The meter finds these by name, since they are already loaded.
foreach(name nvidia-ml rocm_smi64)
  add_library(${name} SHARED vendors/${name}.cpp)
  set_target_properties(${name} PROPERTIES SOVERSION 1)
endforeach()

moat_test(gpu_meter moat_server -Wl,--no-as-needed nvidia-ml rocm_smi64)
