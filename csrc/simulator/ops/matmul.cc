// Matrix products. They accumulate in float32, after the rounding that cubeMathType allows.
#include <cmath>
#include <optional>

#include "simulator/ops/loops.h"

namespace jax_cann::simulator {
namespace {

enum { kKeepDtype, kAllowDownPrecision, kUseFloat16, kUseHf32, kUseFloat32Add };

// What the matrix unit makes of its inputs.
struct Precision {
  aclDataType dtype;
  bool hf32;
};

Precision ChoosePrecision(Chip chip, aclDataType common, int64_t mode) {
  Require(kKeepDtype <= mode && mode <= kUseFloat32Add, "cubeMathType must be 0 to 4");
  if (common != ACL_FLOAT) return {common, false};
  if (chip == Chip::kOld) {
    Require(mode == kAllowDownPrecision || mode == kUseFloat16,
            "this chip multiplies float32 only as float16, so cubeMathType must be 1 or 2");
  }
  if (chip == Chip::kOld || mode == kUseFloat16) return {ACL_FLOAT16, false};
  return {ACL_FLOAT, mode == kAllowDownPrecision || mode == kUseHf32};
}

// float32's range, with 11 significant bits.
double RoundToHf32(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(fraction * 2048), exponent - 11);
}

// The last two axes of a view as float32, with one of the two strides 1.
class Matrices {
 public:
  Matrices(const View& view, Precision precision, bool may_be_transposed) : view_(view) {
    const int last = view.rank() - 1;
    const bool in_order =
        view.strides[last] == 1 || (may_be_transposed && view.strides[last - 1] == 1);
    if (in_order && view.dtype == ACL_FLOAT && precision.dtype == ACL_FLOAT && !precision.hf32)
      return;
    view_ = copy_.emplace(ACL_FLOAT, view.dims, view.saturates);
    Map(view, view, view_, precision.dtype, ACL_FLOAT,
        [&](double x) { return precision.hf32 ? RoundToHf32(x) : x; });
  }

  int64_t row_stride() const { return view_.strides[view_.rank() - 2]; }
  int64_t column_stride() const { return view_.strides.back(); }

  // Visits the first element of each matrix.
  Cursor Batch(Shape batch) const {
    batch.push_back(1), batch.push_back(1);
    const int last = view_.rank() - 1;
    return Cursor(view_.Slice(last - 1, 0, 1).Slice(last, 0, 1).BroadcastTo(batch));
  }

 private:
  std::optional<Temporary> copy_;
  View view_;
};

// Sixteen partial sums, so that the compiler may use vectors.
float Dot(const float* a, const float* b, int64_t length) {
  float lanes[16] = {}, sum = 0;
  int64_t k = 0;
  for (; k + 16 <= length; k += 16) {
    for (int lane = 0; lane < 16; ++lane) lanes[lane] += a[k + lane] * b[k + lane];
  }
  for (; k < length; ++k) sum += a[k] * b[k];
  for (float lane : lanes) sum += lane;
  return sum;
}

// c += a[0:depth] * b[0:depth, 0:width], where the rows of b are `stride` apart.
void AddRows(float* __restrict c, const float* a, const float* b, int64_t stride, int64_t depth,
             int64_t width) {
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4, b += 4 * stride) {
    for (int64_t j = 0; j < width; ++j) {
      c[j] += (a[k] * b[j] + a[k + 1] * b[stride + j]) +
              (a[k + 2] * b[2 * stride + j] + a[k + 3] * b[3 * stride + j]);
    }
  }
  for (; k < depth; ++k, b += stride) {
    for (int64_t j = 0; j < width; ++j) c[j] += a[k] * b[j];
  }
}

void Multiply(const View& left, const View& right, const Shape& batch, Precision precision,
              const View& out) {
  constexpr int64_t kDepth = 32;  // This many rows of `right` stay in the cache.
  const int64_t m = left.dims[left.rank() - 2], k = left.dims.back(), n = right.dims.back();
  const Temporary product(ACL_FLOAT, out.dims, false);
  if (k == 0) return Copy(out, product);
  const Matrices as(left, precision, false), bs(right, precision, true);
  Cursor next_a = as.Batch(batch), next_b = bs.Batch(batch);
  auto* c = reinterpret_cast<float*>(product.data);
  for (int64_t left_over = batch.Product(); left_over > 0; --left_over, c += m * n) {
    const auto* a = reinterpret_cast<const float*>(next_a.Next());
    const auto* b = reinterpret_cast<const float*>(next_b.Next());
    if (bs.row_stride() == 1) {
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i) {
          c[i * n + j] = Dot(a + i * as.row_stride(), b + j * bs.column_stride(), k);
        }
      }
      continue;
    }
    for (int64_t at = 0; at < k; at += kDepth) {
      for (int64_t i = 0; i < m; ++i) {
        AddRows(c + i * n, a + i * as.row_stride() + at, b + at * bs.row_stride(), bs.row_stride(),
                std::min(kDepth, k - at), n);
      }
    }
  }
  Map(product, product, out, ACL_FLOAT, out.dtype, [](double x) { return x; });
}

// A vector is a row on the left, and a column on the right.
template <typename Array>
Array AsMatrix(Array array, bool is_left) {
  if (array.rank() > 1) return array;
  const int64_t length = array.dims[0], stride = array.strides[0];
  array.dims = is_left ? Shape{1, length} : Shape{length, 1};
  array.strides = is_left ? Shape{0, stride} : Shape{stride, 0};
  return array;
}

void PlanProduct(Plan& plan, bool is_batch) {
  const Tensor &left = plan.Input(0, kNpuFloats), &right = plan.Input(1, kNpuFloats);
  const Tensor& out = plan.Output(2, kNpuFloats);
  for (int rank : {left.rank(), right.rank()}) {
    Require(is_batch ? rank == 3 : 1 <= rank && rank <= 6,
            is_batch ? "each input needs 3 axes" : "each input needs 1 to 6 axes");
  }
  const Precision precision =
      ChoosePrecision(plan.chip, Promote(left.dtype, right.dtype), plan.Integer(3));
  const Shape a = AsMatrix<Layout>(left, true).dims, b = AsMatrix<Layout>(right, false).dims;
  Require(a.back() == b[b.size() - 2], "the contracted axes differ in length");
  const Shape batch = Broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  Shape shape = batch;
  if (left.rank() > 1) shape.push_back(a[a.size() - 2]);
  if (right.rank() > 1) shape.push_back(b.back());
  // aclnnMatmul only reshapes its result to the output.
  if (is_batch) RequireShape(out, shape);
  if (out.count() != shape.Product()) RequireShape(out, shape, ACLNN_ERR_INNER_NULLPTR);
  plan.ReserveCasts(precision.dtype, out.dtype);
  plan.reads_views = true;
  plan.kernel = [=](const Views& in, const View& y) {
    Multiply(AsMatrix(in[0], true), AsMatrix(in[1], false), batch, precision, y);
  };
}

}  // namespace

Table MatmulOperators() {
  return {{"Matmul", [](Plan& p) { PlanProduct(p, false); }},
          {"BatchMatMul", [](Plan& p) { PlanProduct(p, true); }}};
}

}  // namespace jax_cann::simulator
