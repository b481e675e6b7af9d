// A float32 matrix product and a segment sum for the small, odd shapes of molecular batches.
// Written with compiler vectors, and built for the CPU at hand by compiler/native.py.
// Sums run in a fixed order, so with the same number of threads results repeat bit for bit.
#include <omp.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_SOME _Pragma("GCC unroll 4")

namespace {

using Index = int64_t;

// A tile of kRows by kVectors sums fills most of the CPU's vector registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kVectors = 4;
#elif defined(__AVX__)
constexpr int kLanes = 8, kVectors = 2;
#else
constexpr int kLanes = 4, kVectors = 2;
#endif
constexpr int kRows = 6, kFewRows = 24;
constexpr int kPanel = kLanes * kVectors;
// The packed block of the right operand is at most kDepth by kBreadth, to stay in the L2 cache.
constexpr Index kDepth = 320, kBreadth = 192;
// Multiply-adds that make one more thread worth waking.
constexpr Index kGrain = 1 << 16;

typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

struct Matrix {
  const float* data;
  Index row_stride, column_stride;
  Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Call share(number, count) on as many threads as the work is worth. The team is always one thread
// or all of them: OpenMP ends and restarts its threads whenever a team has another size.
template <typename Share>
void in_parallel(Index work, Share share) {
  if (work < 2 * kGrain) return share(0, 1);
#pragma omp parallel
  {
    const int count = std::min<Index>(work / kGrain, omp_get_num_threads());
    if (omp_get_thread_num() < count) share(omp_get_thread_num(), count);
  }
}

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int QuadOrder __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, QuadOrder{__VA_ARGS__})
#endif

inline void transpose_quads(const float* from, Index stride, float* to) {
  const Quad a = *(const Quad*)from, b = *(const Quad*)(from + stride);
  const Quad c = *(const Quad*)(from + 2 * stride), d = *(const Quad*)(from + 3 * stride);
  const Quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
  const Quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
  *(Quad*)to = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
  *(Quad*)(to + kPanel) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
  *(Quad*)(to + 2 * kPanel) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
  *(Quad*)(to + 3 * kPanel) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
}

// Copy `width` columns into a dense panel of kPanel columns, zero beyond them.
void pack_panel(Matrix b, Index depth, Index width, float* panel) {
  if (width < kPanel) std::fill_n(panel, depth * kPanel, 0.0f);
  if (b.column_stride == 1 && width == kPanel) {
    for (Index k = 0; k < depth; k++)
      for (int v = 0; v < kVectors; v++)
        ((Vector*)(panel + k * kPanel))[v] = ((const Vector*)b.from(k, 0).data)[v];
    return;
  }
  const Index quad_depth = b.row_stride == 1 ? depth / 4 * 4 : 0, quad_width = width / 4 * 4;
  for (Index j = 0; j < quad_width; j += 4)
    for (Index k = 0; k < quad_depth; k += 4)
      transpose_quads(b.from(k, j).data, b.column_stride, panel + k * kPanel + j);
  for (Index k = quad_width == width ? quad_depth : 0; k < depth; k++)
    for (Index j = k < quad_depth ? quad_width : 0; j < width; j++)
      panel[k * kPanel + j] = *b.from(k, j).data;
}

// Some rows of the left operand and of the result, and the steps along the depth at which any of
// those rows is not zero.
struct Tile {
  const float* left[kRows];
  float* out[kRows];
  int rows = 0, live = 0;
  struct { Index left, panel; } steps[kDepth + 1];  // offsets
};

template <int Rows>
inline void multiply_panel(const Tile& tile, const float* panel, Index column, Index width,
                           bool add) {
  Vector sums[Rows][kVectors] = {};
  const float* left[Rows];
  UNROLL for (int i = 0; i < Rows; i++) left[i] = tile.left[i];
  UNROLL_SOME for (int s = 0; s < tile.live; s++) {
    const Index at = tile.steps[s].left;
    const Vector* right = (const Vector*)(panel + tile.steps[s].panel);
    UNROLL for (int i = 0; i < Rows; i++)
      UNROLL for (int v = 0; v < kVectors; v++) sums[i][v] += left[i][at] * right[v];
  }
  UNROLL for (int i = 0; i < Rows; i++)
    UNROLL for (int v = 0; v < kVectors; v++) {
      float* out = tile.out[i] + column + v * kLanes;
      if ((v + 1) * kLanes <= width) {
        *(Vector*)out = add ? *(Vector*)out + sums[i][v] : sums[i][v];
      } else {
        const Vector edge = sums[i][v];
        for (Index c = 0; c < width - v * kLanes; c++) out[c] = add ? out[c] + edge[c] : edge[c];
      }
    }
}

template <int Rows = kRows>
void multiply_tile(const Tile& tile, const float* block, Index depth, Index width, bool add) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return multiply_tile<Rows - 1>(tile, block, depth, width, add);
  }
  for (Index j = 0; j < width; j += kPanel)
    multiply_panel<Rows>(tile, block + j * depth, j, width - j, add);
}

// any[j] = whether one of `count` dense lines, `stride` apart, is not zero at j.
void find_nonzero(const float* lines, Index stride, Index count, Index length, int32_t* any) {
  std::fill_n(any, length, 0);
  for (Index first = 0; first < count; first += kRows) {
    const Index last = std::min(count, first + kRows);
    Index j = 0;
    for (; j + kLanes <= length; j += kLanes) {
      Mask bits = *(Mask*)(any + j);
      for (Index i = first; i < last; i++) bits |= *(const Mask*)(lines + i * stride + j);
      *(Mask*)(any + j) = bits;
    }
    for (; j < length; j++)
      for (Index i = first; i < last; i++) any[j] |= lines[i * stride + j] != 0;
  }
}

// After a ReLU, a third or more of the units are zero for a whole batch. They are the left
// operand's columns or, if it is transposed, its rows. Either way they are skipped.
void multiply_block(Matrix a, Index rows, const float* block, Index depth, Index width, bool add,
                    float* out, Index out_stride) {
  Tile tile;
  const bool transposed = a.column_stride != 1 && a.row_stride == 1;
  static thread_local std::vector<int32_t> live_rows;
  live_rows.assign(rows, 1);
  if (transposed) find_nonzero(a.data, a.column_stride, depth, rows, live_rows.data());
  tile.live = depth;
  for (Index k = 0; k < depth; k++) tile.steps[k] = {k * a.column_stride, k * kPanel};
  for (Index i = 0; i < rows; i++) {
    if (live_rows[i]) {
      tile.left[tile.rows] = a.from(i, 0).data;
      tile.out[tile.rows++] = out + i * out_stride;
    } else if (!add) {
      std::fill_n(out + i * out_stride, width, 0.0f);
    }
    if (tile.rows == 0 || (tile.rows < kRows && i + 1 < rows)) continue;
    if (a.column_stride == 1) {
      int32_t any[kDepth];
      find_nonzero(tile.left[0], a.row_stride, tile.rows, depth, any);
      int live = 0;
      for (Index k = 0; k < depth; k++) {
        tile.steps[live] = {k, k * kPanel};
        live += any[k] != 0;
      }
      tile.live = live;
    }
    multiply_tile(tile, block, depth, width, add);
    tile.rows = 0;
  }
}

// One thread's share of a product. It packs for itself, so threads never wait for each other.
void multiply_share(Matrix a, Matrix b, Index rows, Index depth, Index width, float* out,
                    Index out_stride) {
  struct alignas(64) Line { float values[16]; };
  static thread_local std::vector<Line> storage(kDepth * kBreadth / 16);
  float* block = storage[0].values;
  const Index depth_step = ceil_div(depth, ceil_div(depth, kDepth));
  const Index width_step = ceil_div(width, ceil_div(width, kBreadth) * kPanel) * kPanel;
  for (Index k = 0; k < depth; k += depth_step) {
    const Index deep = std::min(depth_step, depth - k);
    for (Index j = 0; j < width; j += width_step) {
      const Index wide = std::min(width_step, width - j);
      for (Index p = 0; p < wide; p += kPanel)
        pack_panel(b.from(k, j + p), deep, std::min<Index>(kPanel, wide - p), block + p * deep);
      multiply_block(a.from(0, k), rows, block, deep, wide, k > 0, out + j, out_stride);
    }
  }
}

// One row times a transposed matrix: packing would cost more than the product.
void multiply_by_dots(const float* row, Matrix b, Index depth, Index width, float* out) {
  for (Index j = 0; j < width; j++) {
    const float* column = b.from(0, j).data;
    Vector sums[4] = {};
    Index k = 0;
    for (; k + 4 * kLanes <= depth; k += 4 * kLanes)
      UNROLL for (int v = 0; v < 4; v++)
        sums[v] += ((const Vector*)(row + k))[v] * ((const Vector*)(column + k))[v];
    const Vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float sum = 0;
    UNROLL for (int lane = 0; lane < kLanes; lane++) sum += lanes[lane];
    for (; k < depth; k++) sum += row[k] * column[k];
    out[j] = sum;
  }
}

// How many threads stand side by side along the columns, for the shortest slowest share.
int column_groups(int threads, Index tiles, Index panels) {
  const Index packing_in_tiles = 2;
  auto cost = [&](int groups) {
    return ceil_div(panels, groups) * (ceil_div(tiles, threads / groups) + packing_in_tiles);
  };
  int best = 1;
  for (int groups = 2; groups <= threads; groups++)
    if (cost(groups) < cost(best)) best = groups;
  return best;
}

struct Segment {
  const int32_t* columns;
  const float* weights;
  Index length;
};

template <int Vectors>
inline void sum_strip(const float* table, Index stride, Segment segment, float* out) {
  Vector sums[Vectors] = {};
  for (Index e = 0; e < segment.length; e++) {
    const Vector* row = (const Vector*)(table + segment.columns[e] * stride);
    UNROLL for (int v = 0; v < Vectors; v++) sums[v] += segment.weights[e] * row[v];
  }
  UNROLL for (int v = 0; v < Vectors; v++) ((Vector*)out)[v] = sums[v];
}

void sum_segment(Matrix table, Index width, Segment segment, float* out) {
  if (width < kLanes || table.column_stride != 1) {
    for (Index j = 0; j < width; j++) {
      out[j] = 0;
      for (Index e = 0; e < segment.length; e++)
        out[j] += segment.weights[e] * *table.from(segment.columns[e], j).data;
    }
    return;
  }
  Index j = 0;
  for (; j + 12 * kLanes <= width; j += 12 * kLanes)
    sum_strip<12>(table.data + j, table.row_stride, segment, out + j);
  for (; j + 4 * kLanes <= width; j += 4 * kLanes)
    sum_strip<4>(table.data + j, table.row_stride, segment, out + j);
  for (; j < width; j += kLanes) {
    const Index start = std::min(j, width - kLanes);  // the last vector overlaps the one before
    sum_strip<1>(table.data + start, table.row_stride, segment, out + start);
  }
}

// A row or two times a dense matrix: a sum of the rows whose factors are not zero, unpacked.
void multiply_by_sums(Matrix a, Index rows, Matrix b, Index depth, Index width, float* out,
                      Index out_stride) {
  std::vector<int32_t> steps(depth);
  std::vector<float> factors(depth);
  for (Index i = 0; i < rows; i++) {
    Index live = 0;
    for (Index k = 0; k < depth; k++) {
      steps[live] = k, factors[live] = *a.from(i, k).data;
      live += factors[live] != 0;
    }
    sum_segment(b, width, {steps.data(), factors.data(), live}, out + i * out_stride);
  }
}

void multiply(Matrix a, Matrix b, Index rows, Index depth, Index width, float* out, Index stride) {
  if (rows == 1 && a.column_stride == 1 && b.row_stride == 1)
    multiply_by_dots(a.data, b, depth, width, out);
  else if (rows <= 2 && b.column_stride == 1)
    multiply_by_sums(a, rows, b, depth, width, out, stride);
  else
    multiply_share(a, b, rows, depth, width, out, stride);
}

// With few rows, the time goes into reading the weights. So each thread takes the rows of weights
// that it also updates, which are in its own cache, and the threads' results are added up.
void multiply_by_depth(Matrix a, Matrix b, Index rows, Index depth, Index width, Index work,
                       float* out) {
  const Index size = rows * width;
  const std::unique_ptr<float[]> parts(new float[omp_get_max_threads() * size]);
  int count = 1;
  in_parallel(std::min(work, depth * kGrain), [&](int thread, int threads) {
    const Index begin = depth * thread / threads, end = depth * (thread + 1) / threads;
    float* part = thread ? parts.get() + thread * size : out;
    multiply(a.from(0, begin), b.from(begin, 0), rows, end - begin, width, part, width);
    if (!thread) count = threads;
  });
  for (int thread = 1; thread < count; thread++)
    for (Index i = 0; i < size; i++) out[i] += parts[thread * size + i];
}

template <typename T>
T* data_of(AtenTensorHandle tensor) {
  void* data = nullptr;
  aoti_torch_get_data_ptr(tensor, &data);
  return static_cast<T*>(data);
}

const Index* sizes_of(AtenTensorHandle tensor) {
  Index* sizes = nullptr;
  aoti_torch_get_sizes(tensor, &sizes);
  return sizes;
}

Matrix matrix_of(AtenTensorHandle tensor) {
  Index* strides = nullptr;
  aoti_torch_get_strides(tensor, &strides);
  return {data_of<float>(tensor), strides[0], strides[1]};
}

AOTITorchError allocate(Index rows, Index width, AtenTensorHandle* out) {
  const Index sizes[] = {rows, width}, strides[] = {width, 1};
  return aoti_torch_empty_strided(2, sizes, strides, aoti_torch_dtype_float32(),
                                  aoti_torch_device_type_cpu(), 0, out);
}

}  // namespace

extern "C" {

// out = a @ b, for operands of any strides and a dense result.
void dc_matmul(const float* a, Index a_row, Index a_column, const float* b, Index b_row,
               Index b_column, Index rows, Index depth, Index width, float* out) {
  if (rows == 0 || depth == 0 || width == 0) {
    std::fill_n(out, rows * width, 0.0f);
    return;
  }
  const Matrix left{a, a_row, a_column}, right{b, b_row, b_column};
  const Index work = (rows + kRows) * (depth + kLanes) * width;
  if (b_column == 1 && rows <= kFewRows && depth > rows)
    return multiply_by_depth(left, right, rows, depth, width, work, out);
  const Index tiles = ceil_div(rows, kRows), panels = ceil_div(width, kPanel);
  in_parallel(work, [&](int thread, int threads) {
    const int across = column_groups(threads, tiles, panels), down = threads / across;
    const int x = thread % across, y = thread / across;
    const Index i = tiles * y / down * kRows, j = panels * x / across * kPanel;
    const Index i_end = std::min(rows, tiles * (y + 1) / down * kRows);
    const Index j_end = std::min(width, panels * (x + 1) / across * kPanel);
    if (i < i_end && j < j_end)
      multiply(left.from(i, 0), right.from(0, j), i_end - i, depth, j_end - j, out + i * width + j,
               width);
  });
}

// out[r] = the sum of weights[e] * table[columns[e]] over offsets[r] <= e < offsets[r + 1].
void dc_segment_sum(const float* table, Index table_row, Index table_column, Index width,
                    const int32_t* offsets, Index rows, const int32_t* columns,
                    const float* weights, float* out) {
  const Index work = offsets[rows] + 2 * rows;
  in_parallel(work * width, [&](int thread, int threads) {
    // Rows differ greatly in length, so share out the entries and not the rows.
    const Index begin = work * thread / threads, end = work * (thread + 1) / threads;
    auto before_share = [&](const int32_t& at) { return at + 2 * (&at - offsets) < begin; };
    Index r = std::partition_point(offsets, offsets + rows, before_share) - offsets;
    for (; r < rows && offsets[r] + 2 * r < end; r++)
      sum_segment({table, table_row, table_column}, width,
                  {columns + offsets[r], weights + offsets[r], offsets[r + 1] - offsets[r]},
                  out + r * width);
  });
}

// The entry points that Inductor's ahead-of-time code calls, with no Python in between.
AOTITorchError aoti_torch_cpu_dc_matmul(AtenTensorHandle left, AtenTensorHandle right,
                                        AtenTensorHandle* out) {
  const Index rows = sizes_of(left)[0], depth = sizes_of(left)[1], width = sizes_of(right)[1];
  if (AOTITorchError error = allocate(rows, width, out)) return error;
  const Matrix a = matrix_of(left), b = matrix_of(right);
  dc_matmul(a.data, a.row_stride, a.column_stride, b.data, b.row_stride, b.column_stride, rows,
            depth, width, data_of<float>(*out));
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_cpu_dc_segment_sum(AtenTensorHandle table, AtenTensorHandle offsets,
                                             AtenTensorHandle columns, AtenTensorHandle weights,
                                             AtenTensorHandle* out) {
  const Index rows = sizes_of(offsets)[0] - 1, width = sizes_of(table)[1];
  if (AOTITorchError error = allocate(rows, width, out)) return error;
  const Matrix t = matrix_of(table);
  dc_segment_sum(t.data, t.row_stride, t.column_stride, width, data_of<int32_t>(offsets), rows,
                 data_of<int32_t>(columns), data_of<float>(weights), data_of<float>(*out));
  return AOTI_TORCH_SUCCESS;
}

}  // extern "C"
