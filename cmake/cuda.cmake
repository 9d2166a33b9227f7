# Sets MOAT_HAS_CUDA, and enables the language if so.
set(MOAT_HAS_CUDA OFF)
