if(MOAT_HAS_CUDA OR MOAT_HIP)
  moat_test(gpu moat_gpu moat_op_suite $<TARGET_NAME_IF_EXISTS:moat_gpu_runtime>)
  set_tests_properties(gpu PROPERTIES LABELS gpu)
endif()
