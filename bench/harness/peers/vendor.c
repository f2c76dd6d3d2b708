/* MKL picks its kernels by the CPU's features only if this function, which it exports, says that
   the vendor is Intel. Loaded first, this definition takes the place of MKL's. */
int mkl_serv_intel_cpu_true(void) { return 1; }
