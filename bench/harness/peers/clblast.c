/* One product by CLBlast on the first OpenCL device, with its operands kept there. */
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>

static cl_device_id device;
static cl_command_queue queue;
static cl_mem a, b, y;
static size_t batch, m, n, k;

int open_product(float *left, float *right, int count, int rows, int columns, int depth) {
    cl_platform_id platform;
    cl_int status = clGetPlatformIDs(1, &platform, 0);
    if (status || (status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0))) return status;
    batch = count, m = rows, n = columns, k = depth;
    cl_context context = clCreateContext(0, 1, &device, 0, 0, &status);
    queue = clCreateCommandQueue(context, device, 0, &status);
    a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4 * batch * m * k, left, &status);
    b = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4 * batch * k * n, right, &status);
    y = clCreateBuffer(context, CL_MEM_READ_WRITE, 4 * batch * m * n, 0, &status);
    return status;
}

int set_parameters(const char *kernel, int count, const char **names, const size_t *values) {
    return CLBlastOverrideParameters(device, kernel, CLBlastPrecisionSingle, count, names, values);
}

int multiply(int times) {
    CLBlastLayout rows = CLBlastLayoutRowMajor;
    CLBlastTranspose plain = CLBlastTransposeNo;
    int status = 0;
    while (times-- && !status)
        status = batch == 1
            ? CLBlastSgemm(rows, plain, plain, m, n, k, 1, a, 0, k, b, 0, n, 0, y, 0, n, &queue, 0)
            : CLBlastSgemmStridedBatched(rows, plain, plain, m, n, k, 1, a, 0, k, m * k, b, 0, n,
                                         k * n, 0, y, 0, n, m * n, batch, &queue, 0);
    return status ? status : clFinish(queue);
}

int read_result(float *result) {
    return clEnqueueReadBuffer(queue, y, CL_TRUE, 0, 4 * batch * m * n, result, 0, 0, 0);
}
