/* MKL picks its kernels by the CPU's features only if a test says that the vendor is Intel. It gets
   that test from a function that it exports. Loaded first, this definition takes its place. */
typedef int test(void);

static int always(void) { return 1; }

test *mkl_serv_get_cpu_true(void) { return always; }
