// Stands in for the few functions of cuBLAS and cuDNN that `bench/check-gpu` calls. They check that
// their arguments fit together, and compute nothing.

#include <cstddef>

namespace {

constexpr int BAD_PARAMETER = 3;

struct Shape { int outer, inner, height, width; };
struct Window { int padding, stride, groups = 1; };
struct Algorithm { int number, status; float time; size_t memory; int others[5]; };

int check(const Shape *x, const Shape *filters, const Window *window, const Shape *y) {
    const bool fits = filters->inner * window->groups == x->inner && filters->outer == y->inner &&
                      (x->height + 2 * window->padding - filters->height) / window->stride + 1 == y->height;
    return fits ? 0 : BAD_PARAMETER;
}

int offer(int status, int *count, Algorithm *found) {
    // The first one cannot run, as a real list's may not.
    found[0] = {1, BAD_PARAMETER, 0, 0, {}}, found[1] = {2, 0, 1, 100, {}};
    return *count = 2, status;
}

}  // namespace

extern "C" {

int cublasCreate_v2(void **) { return 0; }
int cublasSetStream_v2(void *, void *) { return 0; }
int cublasSgemm_v2(void *, int transposes_a, int transposes_b, int m, int n, int k, const float *, void *, int lda,
                   void *, int ldb, const float *, void *, int ldc) {
    return lda == (transposes_a ? k : m) && ldb == (transposes_b ? n : k) && ldc == m ? 0 : BAD_PARAMETER;
}

int cudnnCreate(void **) { return 0; }
int cudnnSetStream(void *, void *) { return 0; }
int cudnnCreateTensorDescriptor(Shape **shape) { return *shape = new Shape, 0; }
int cudnnCreateFilterDescriptor(Shape **shape) { return *shape = new Shape, 0; }
int cudnnCreateConvolutionDescriptor(Window **window) { return *window = new Window, 0; }
int cudnnSetTensor4dDescriptor(Shape *shape, int, int, int n, int c, int h, int w) { return *shape = {n, c, h, w}, 0; }
int cudnnSetFilter4dDescriptor(Shape *shape, int, int, int k, int c, int h, int w) { return *shape = {k, c, h, w}, 0; }
int cudnnSetConvolution2dDescriptor(Window *window, int padding, int, int stride, int, int, int, int, int) {
    return window->padding = padding, window->stride = stride, 0;
}
int cudnnSetConvolutionGroupCount(Window *window, int groups) { return window->groups = groups, 0; }
int cudnnSetConvolutionMathType(Window *, int) { return 0; }

int cudnnFindConvolutionForwardAlgorithm(void *, Shape *x, Shape *filters, Window *window, Shape *y, int, int *count, Algorithm *found) {
    return offer(check(x, filters, window, y), count, found);
}
int cudnnFindConvolutionBackwardDataAlgorithm(void *, Shape *filters, Shape *dy, Window *window, Shape *dx, int, int *count, Algorithm *found) {
    return offer(check(dx, filters, window, dy), count, found);
}
int cudnnConvolutionForward(void *, float *, Shape *x, void *, Shape *filters, void *, Window *window, int algorithm, void *,
                            size_t workspace, float *, Shape *y, void *) {
    return algorithm == 2 && workspace == 100 ? check(x, filters, window, y) : BAD_PARAMETER;
}
int cudnnConvolutionBackwardData(void *, float *, Shape *filters, void *, Shape *dy, void *, Window *window, int algorithm, void *,
                                 size_t workspace, float *, Shape *dx, void *) {
    return algorithm == 2 && workspace == 100 ? check(dx, filters, window, dy) : BAD_PARAMETER;
}
}
