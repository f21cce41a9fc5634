/* symmap's teams and exchanges for C++17. docs/cpp.md is the manual, and symmap.h has the rules of each call.
 *
 * An *array* is anything that has std::data and std::size: a vector, a span, a std::array or a C array. A mapped array stands for
 * its device copy. */
#ifndef SYMMAP_HPP
#define SYMMAP_HPP

#if __cplusplus < 201703L
#error "symmap.hpp needs C++17. Add -std=c++17, or use symmap.h."
#endif

#include <symmap.h>
#if __has_include(<symmap_mpi.h>) && __has_include(<mpi.h>)
#include <symmap_mpi.h>
#endif

#include <array>
#include <complex>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

/* These C calls are for this header alone. */
extern "C" {
int symmap_impl_exchange_add_indexed(symmap_exchange *x, int side, int pe, int tag, const void *base, size_t element_bytes,
                                     size_t elements, const void *indices, size_t index_bytes, int is_signed, size_t count);
int symmap_impl_exchange_start_on(symmap_exchange *x, size_t count, void *const *arrays, const size_t *bytes);
int symmap_impl_refuse_call(symmap_team *team, const char *function, const char *text);
int symmap_impl_refuse_reverse(const symmap_exchange *x, const char *text);
int symmap_team_split_f(symmap_team *parent, int color, int key, symmap_team **team);
}

namespace symmap {

/* Thrown for a failed call under SYMMAP_ERRORS_RETURN, and in any mode where a local call's arguments don't fit each other. */
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class op {
  sum = SYMMAP_OP_SUM,
  min = SYMMAP_OP_MIN,
  max = SYMMAP_OP_MAX,
  bit_and = SYMMAP_OP_AND,
  bit_or = SYMMAP_OP_OR,
  bit_xor = SYMMAP_OP_XOR,
  replace = SYMMAP_OP_REPLACE,
};

template <class T>
class span;

namespace detail {

[[noreturn]] inline void fail(const std::string &text) {
#ifdef __cpp_exceptions
  throw error(text);
#else
  std::fprintf(stderr, "symmap: error: %s\n", text.c_str());
  std::abort();
#endif
}

inline int check(int status) {
  if (status < 0) fail(symmap_last_error());
  return status;
}

template <class Handle>
Handle *check(Handle *handle) {
  if (!handle) fail(symmap_last_error());
  return handle;
}

inline std::string wrong_length(const char *name, std::size_t length, std::size_t needed) {
  return std::string("`") + name + "` has " + std::to_string(length) + " elements, where the call needs " + std::to_string(needed) +
         ". Pass an array of that length, or a span of a longer one.";
}

/* The checks before a collective call. One that fails still joins the call, so that every PE gets an error and none is left waiting. */
struct collective {
  symmap_team *team;
  const char *function;

  void demand(bool holds, const char *text) const {
    if (!holds) check(symmap_impl_refuse_call(team, function, text));
  }
  void check_length(const char *name, std::size_t length, std::size_t needed) const {
    if (length != needed) demand(false, wrong_length(name, length, needed).c_str());
  }
};

/* The type of an array's elements, with their `const`. For a pointer, pass symmap::span(pointer, count). */
template <class Array>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Array &>()))>;

template <class Array>
using value_of = std::remove_cv_t<element_of<Array>>;

/* Whether the elements outlive the expression that passes an `Array&&`. Spans, unlike containers, have an `element_type`. */
template <class Array, class = void>
inline constexpr bool outlives_call = std::is_lvalue_reference_v<Array>;
template <class Array>
inline constexpr bool outlives_call<Array, std::void_t<typename std::decay_t<Array>::element_type>> = true;

/* The SYMMAP_TYPE_ of `T`, or 0 if it has no operators. */
template <class T>
constexpr int type_or_zero() {
  if (std::is_same_v<T, float>) return SYMMAP_TYPE_FLOAT;
  if (std::is_same_v<T, double>) return SYMMAP_TYPE_DOUBLE;
  if (std::is_same_v<T, std::complex<float>>) return SYMMAP_TYPE_COMPLEX_FLOAT;
  if (std::is_same_v<T, std::complex<double>>) return SYMMAP_TYPE_COMPLEX_DOUBLE;
  if (std::is_integral_v<T> && sizeof(T) == 8) return std::is_signed_v<T> ? SYMMAP_TYPE_INT64 : SYMMAP_TYPE_UINT64;
  return std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) == 4 ? SYMMAP_TYPE_INT32 : 0;
}

template <class T>
constexpr int type_of() {
  static_assert(type_or_zero<T>() != 0, "symmap's operators take int32_t, int64_t, uint64_t, float, double and std::complex");
  return type_or_zero<T>();
}

template <class Array>
std::size_t bytes_of(const Array &array) {
  static_assert(std::is_trivially_copyable_v<value_of<Array>>, "symmap copies bytes, so elements must be trivially copyable");
  return std::size(array) * sizeof(value_of<Array>);
}

template <class Dest, class Source>
constexpr void check_types() {
  static_assert(!std::is_const_v<element_of<Dest>>, "the destination must not be const");
  static_assert(std::is_same_v<value_of<Dest>, value_of<Source>>, "the destination and the source must have one type of element");
}

/* A braced list of numbers, or an array of any integer type. */
template <class Number>
struct numbers : std::vector<Number> {
  template <class... Integers, class = std::enable_if_t<(std::is_integral_v<Integers> && ...)>>
  numbers(Integers... integers) : std::vector<Number>{static_cast<Number>(integers)...} {}
  template <class Array, class = std::enable_if_t<std::is_integral_v<value_of<const Array>>>>
  numbers(const Array &array) : std::vector<Number>(std::data(array), std::data(array) + std::size(array)) {}
};

/* The sizes and offsets in bytes of parts that lie one after the other in `array`, and have `counts` elements. */
struct parts {
  std::vector<std::size_t> bytes, offsets;

  template <class Array>
  parts(collective call, const char *name, const Array &array, const numbers<std::size_t> &counts, std::size_t pes) {
    call.check_length("counts", counts.size(), pes);
    std::size_t total = 0;
    for (const std::size_t count : counts) {
      if (count > std::size(array) - total) {
        call.demand(false, (std::string("`") + name + "` is shorter than the sum of its counts, or one is negative.").c_str());
      }
      bytes.push_back(count * sizeof(value_of<const Array>));
      offsets.push_back(total * sizeof(value_of<const Array>));
      total += count;
    }
  }
};

}  // namespace detail

/* An array that is given by a pointer and a length, as C++20's std::span is. */
template <class T>
class span {
 public:
  using element_type = T;

  span(T *first, std::size_t count) : first_(first), count_(count) {}
  template <class Array, class = detail::element_of<Array>>
  span(Array &array) : span(std::data(array), std::size(array)) {}

  T *data() const { return first_; }
  std::size_t size() const { return count_; }

  span subspan(std::size_t first, std::size_t count) const {
    if (first > count_ || count > count_ - first) {
      detail::fail("symmap::span::subspan: " + std::to_string(count) + " elements from index " + std::to_string(first) + " on are not within an array of " +
                   std::to_string(count_) + ". Correct the index or the count.");
    }
    return {first_ + first, count};
  }

 private:
  T *first_;
  std::size_t count_;
};

template <class Array>
span(Array &) -> span<detail::element_of<Array>>;

/* A team, which is freed with this object. That never waits, and leaves its exchanges usable. */
class team {
 public:
  /* Takes over a handle from the C interface. A null one makes no team, as a split with a negative color does. */
  explicit team(symmap_team *handle = nullptr) : handle_(handle) {}

  /* The PEs of symmap_init(). */
  static team world() { return team(detail::check(symmap_team_world())); }
#ifdef SYMMAP_MPI_H
  /* Collective on `comm`. It needs no symmap_init(). */
  static team from_comm(MPI_Comm comm) { return team(detail::check(symmap_team_from_comm(comm))); }
#endif
  /* Collective. */
  team split(int color, int key) const {
    symmap_team *handle = nullptr;
    detail::check(symmap_team_split_f(get(), color, key, &handle));
    return team(handle);
  }

  explicit operator bool() const { return handle_ != nullptr; }
  symmap_team *get() const { return handle_.get(); }
  int my_pe() const { return detail::check(symmap_team_my_pe(get())); }
  int n_pes() const { return detail::check(symmap_team_n_pes(get())); }

  /* All that follow are collective. */

  void barrier() const { detail::check(symmap_team_barrier(get())); }

  /* `dest` may be `source`. */
  template <class Dest, class Source>
  void allreduce(Dest &&dest, const Source &source, op how) const {
    detail::check_types<Dest, const Source>();
    call("symmap_team_allreduce").check_length("dest", std::size(dest), std::size(source));
    const int type = detail::type_of<detail::value_of<Dest>>();
    detail::check(symmap_team_allreduce(get(), std::data(dest), std::data(source), std::size(source), type, static_cast<int>(how)));
  }

  template <class T>
  [[nodiscard]] T allreduce(T value, op how) const {
    allreduce(span(&value, 1), span(&value, 1), how);
    return value;
  }

  /* Only the root's `dest` is used. */
  template <class Dest, class Source>
  void reduce(Dest &&dest, const Source &source, op how, int root) const {
    detail::check_types<Dest, const Source>();
    if (my_pe() == root) call("symmap_team_reduce").check_length("dest", std::size(dest), std::size(source));
    const int type = detail::type_of<detail::value_of<Dest>>();
    detail::check(symmap_team_reduce(get(), std::data(dest), std::data(source), std::size(source), type, static_cast<int>(how), root));
  }

  template <class Array>
  void broadcast(Array &&data, int root) const {
    detail::check_types<Array, Array>();
    detail::check(symmap_team_broadcast(get(), std::data(data), detail::bytes_of(data), root));
  }

  template <class Dest, class Source>
  void allgather(Dest &&dest, const Source &source) const {
    detail::check_types<Dest, const Source>();
    call("symmap_team_allgather").check_length("dest", std::size(dest), std::size(source) * pes());
    detail::check(symmap_team_allgather(get(), std::data(dest), std::data(source), detail::bytes_of(source)));
  }

  template <class Dest, class Source>
  void alltoall(Dest &&dest, const Source &source) const {
    detail::check_types<Dest, const Source>();
    call("symmap_team_alltoall").check_length("source", std::size(source), (std::size(source) + pes() - 1) / pes() * pes());
    call("symmap_team_alltoall").check_length("dest", std::size(dest), std::size(source));
    detail::check(symmap_team_alltoall(get(), std::data(dest), std::data(source), detail::bytes_of(source) / pes()));
  }

  /* The parts lie one after the other, and each list has a number of elements for each PE. */
  template <class Dest, class Source>
  void allgatherv(Dest &&dest, const detail::numbers<std::size_t> &dest_counts, const Source &source) const {
    detail::check_types<Dest, const Source>();
    const detail::parts to(call("symmap_team_allgatherv"), "dest", dest, dest_counts, pes());
    detail::check(symmap_team_allgatherv(get(), std::data(dest), to.bytes.data(), to.offsets.data(), std::data(source), detail::bytes_of(source)));
  }

  template <class Dest, class Source>
  void alltoallv(Dest &&dest, const detail::numbers<std::size_t> &dest_counts, const Source &source,
                 const detail::numbers<std::size_t> &source_counts) const {
    detail::check_types<Dest, const Source>();
    const detail::parts to(call("symmap_team_alltoallv"), "dest", dest, dest_counts, pes());
    const detail::parts from(call("symmap_team_alltoallv"), "source", source, source_counts, pes());
    detail::check(symmap_team_alltoallv(get(), std::data(dest), to.bytes.data(), to.offsets.data(), std::data(source), from.bytes.data(),
                                        from.offsets.data()));
  }

 private:
  struct free_team {
    void operator()(symmap_team *handle) const { symmap_team_free(handle); }
  };

  detail::collective call(const char *function) const { return {get(), function}; }
  std::size_t pes() const { return static_cast<std::size_t>(n_pes()); }

  std::unique_ptr<symmap_team, free_team> handle_;
};

/* An exchange of elements of type `T`, which is freed with this object. If a step is under way then, as when an exception passes,
 * it is waited for first. So declare an exchange after its arrays. */
template <class T>
class exchange {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>, "an exchange's elements are trivially copyable, and not const");

 public:
  /* No exchange yet, for a member that is assigned later. */
  exchange() = default;

  /* One whose pieces stay in the arrays that they are added from. */
  explicit exchange(const team &on) : handle_(detail::check(symmap_exchange_create_on(on.get()))) {}

  /* One whose pieces are places in `base`, and whose starts name arrays like that. The base is never accessed, and may be
   * destroyed after the last piece is added. */
  template <class Array>
  exchange(const team &on, const Array &base) : exchange(on) {
    detail::check(symmap_exchange_set_base(get(), first_of(base)));
    base_ = {first_of(base), std::size(base)};
  }

  /* Collective. A committed halo, as from symmap_halo_create(). */
  static exchange halo(const team &on, const detail::numbers<std::size_t> &extents, const detail::numbers<std::size_t> &widths,
                       const detail::numbers<int> &neighbours, bool corners) {
    return partial_halo(on, extents, widths, widths, neighbours, corners);
  }

  /* Collective. One that fills only the innermost `depths` layers, as from symmap_halo_create_partial(). */
  static exchange partial_halo(const team &on, const detail::numbers<std::size_t> &extents, const detail::numbers<std::size_t> &widths,
                               const detail::numbers<std::size_t> &depths, const detail::numbers<int> &neighbours, bool corners) {
    const detail::collective call{on.get(), "symmap_halo_create"};
    call.check_length("widths", widths.size(), extents.size());
    call.check_length("depths", depths.size(), extents.size());
    call.check_length("neighbours", neighbours.size(), 2 * extents.size());
    const int rank = static_cast<int>(extents.size());
    return exchange(detail::check(
        symmap_halo_create_partial(on.get(), sizeof(T), rank, extents.data(), widths.data(), depths.data(), neighbours.data(), corners)));
  }

  exchange(exchange &&other) noexcept { swap(other); }
  exchange &operator=(exchange other) noexcept {
    swap(other);
    return *this;
  }
  ~exchange() {
    if (is_started_) symmap_exchange_wait(handle_);
    symmap_exchange_free(handle_);
  }

  symmap_exchange *get() const { return handle_; }
  void set_name(const std::string &name) { detail::check(symmap_exchange_set_name(get(), name.c_str())); }
  /* op::replace takes any `T`. */
  void set_op(op how) { detail::check(symmap_exchange_set_op(get(), type_for(how), static_cast<int>(how))); }

  /* A piece is a whole array, or its elements at a list of indices, or a block of it. A block starts at the index `first`, and has a
   * count and a stride for each dimension, the fastest first. */

  template <class Array>
  void send(int pe, int tag, Array &&array) {
    add(SYMMAP_SEND, pe, tag, {source<Array>(array), std::size(array)});
  }
  template <class Array>
  void receive(int pe, int tag, Array &&array) {
    add(SYMMAP_RECEIVE, pe, tag, {target<Array>(array), std::size(array)});
  }
  template <class Array, class Indices = std::initializer_list<std::ptrdiff_t>>
  void send(int pe, int tag, Array &&array, const Indices &indices) {
    add_indexed(SYMMAP_SEND, pe, tag, {source<Array>(array), std::size(array)}, indices);
  }
  template <class Array, class Indices = std::initializer_list<std::ptrdiff_t>>
  void receive(int pe, int tag, Array &&array, const Indices &indices) {
    add_indexed(SYMMAP_RECEIVE, pe, tag, {target<Array>(array), std::size(array)}, indices);
  }
  template <class Array>
  void send_block(int pe, int tag, Array &&array, std::size_t first, const detail::numbers<std::size_t> &counts,
                  const detail::numbers<std::ptrdiff_t> &strides) {
    add_block(SYMMAP_SEND, pe, tag, {source<Array>(array), std::size(array)}, first, counts, strides);
  }
  template <class Array>
  void receive_block(int pe, int tag, Array &&array, std::size_t first, const detail::numbers<std::size_t> &counts,
                     const detail::numbers<std::ptrdiff_t> &strides) {
    add_block(SYMMAP_RECEIVE, pe, tag, {target<Array>(array), std::size(array)}, first, counts, strides);
  }

  /* Collective. */
  void commit() { detail::check(symmap_exchange_commit(get())); }

  /* Collective. A committed exchange that sends what this one receives, and applies `how` to what this one sends. */
  [[nodiscard]] exchange reverse(op how) const {
    if (has_const_source_) {
      detail::check(symmap_impl_refuse_reverse(get(), "the reverse would write to an array that was sent as const. Send it as a mutable one."));
    }
    return exchange(detail::check(symmap_exchange_reverse(get(), type_for(how), static_cast<int>(how))));
  }

  void start() {
    detail::check(symmap_exchange_start(get()));
    is_started_ = true;
  }

  template <class... Arrays>
  void start_on(Arrays &&...arrays) {
    static_assert((!std::is_pointer_v<std::remove_reference_t<Arrays>> && ...), "a pointer has no length: pass symmap::span(pointer, count)");
    const std::array<void *, sizeof...(Arrays)> firsts{target<Arrays>(arrays)...};
    const std::array<std::size_t, sizeof...(Arrays)> bytes{detail::bytes_of(arrays)...};
    detail::check(symmap_impl_exchange_start_on(get(), firsts.size(), firsts.data(), bytes.data()));
    is_started_ = true;
  }

  /* The same on each array of a container, such as a vector of spans, whose length is known only at run time. */
  template <class Container>
  void start_on_each(Container &&arrays) {
    firsts_.clear();
    bytes_.clear();
    for (auto &array : arrays) {
      firsts_.push_back(target<std::conditional_t<std::is_lvalue_reference_v<Container>, decltype(array), std::decay_t<decltype(array)>>>(array));
      bytes_.push_back(detail::bytes_of(array));
    }
    detail::check(symmap_impl_exchange_start_on(get(), firsts_.size(), firsts_.data(), bytes_.data()));
    is_started_ = true;
  }

  /* Says whether the step is complete. The wait may then be left out. */
  [[nodiscard]] bool test() {
    int done = 0;
    const int status = symmap_exchange_test(get(), &done);
    is_started_ = is_started_ && status == 0 && !done;
    detail::check(status);
    return done;
  }

  void wait() {
    is_started_ = false;
    detail::check(symmap_exchange_wait(get()));
  }

 private:
  explicit exchange(symmap_exchange *handle) : handle_(handle) {}

  void swap(exchange &other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(is_started_, other.is_started_);
    std::swap(base_, other.base_);
    std::swap(has_const_source_, other.has_const_source_);
  }

  static int type_for(op how) {
    if (how != op::replace && detail::type_or_zero<T>() == 0) {
      detail::fail("these elements can only be replaced. Operators take int32_t, int64_t, uint64_t, float, double and std::complex.");
    }
    return detail::type_or_zero<T>();
  }

  template <class Array>
  static T *first_of(Array &array) {
    static_assert(std::is_same_v<detail::value_of<Array>, T>, "the array's elements are not those of the exchange");
    return const_cast<T *>(std::data(array));
  }

  /* For these two, `Array` is as a forwarding reference deduces it. */
  template <class Array>
  T *source(std::remove_reference_t<Array> &array) {
    static_assert(detail::outlives_call<Array>, "a temporary would be gone before the exchange uses it");
    has_const_source_ = has_const_source_ || (std::is_const_v<detail::element_of<Array>> && !base_);
    return first_of(array);
  }
  template <class Array>
  static T *target(std::remove_reference_t<Array> &array) {
    static_assert(detail::outlives_call<Array>, "a temporary would be gone before the exchange uses it");
    static_assert(!std::is_const_v<detail::element_of<Array>>, "an array that receives must not be const");
    return first_of(array);
  }

  void check_is_in_base(int pe, span<T> array) const {
    if (!base_ || pe < 0 || array.size() == 0) return;
    const std::less<const T *> is_before;
    if (is_before(array.data(), base_->data()) || is_before(base_->data() + base_->size(), array.data() + array.size())) {
      detail::fail("a piece's array is not part of the exchange's base. Add the pieces of the base, and name other arrays in start_on.");
    }
  }

  void add(int side, int pe, int tag, span<T> array) {
    check_is_in_base(pe, array);
    detail::check(symmap_exchange_add(get(), side, pe, tag, array.data(), array.size() * sizeof(T)));
  }

  template <class Indices>
  void add_indexed(int side, int pe, int tag, span<T> array, const Indices &indices) {
    check_is_in_base(pe, array);
    using index = detail::value_of<const Indices>;
    static_assert(std::is_integral_v<index> && sizeof(index) <= 8, "a list of indices has integers");
    detail::check(symmap_impl_exchange_add_indexed(get(), side, pe, tag, array.data(), sizeof(T), array.size(), std::data(indices),
                                                   sizeof(index), std::is_signed_v<index>, std::size(indices)));
  }

  void add_block(int side, int pe, int tag, span<T> array, std::size_t first, const std::vector<std::size_t> &counts,
                 const std::vector<std::ptrdiff_t> &strides) {
    check_is_in_base(pe, array);
    if (strides.size() != counts.size()) detail::fail(detail::wrong_length("strides", strides.size(), counts.size()));
    /* Reals can't overflow, and are exact for any block that fits. */
    double lowest = static_cast<double>(first), highest = lowest;
    bool is_empty = pe < 0;
    for (std::size_t d = 0; d < counts.size(); d++) {
      is_empty = is_empty || counts[d] == 0;
      (strides[d] < 0 ? lowest : highest) += static_cast<double>(strides[d]) * (static_cast<double>(counts[d]) - 1);
    }
    if (!is_empty && (lowest < 0 || highest >= static_cast<double>(array.size()))) {
      detail::fail("the block for PE " + std::to_string(pe) + " with tag " + std::to_string(tag) + ", which starts at index " +
                   std::to_string(first) + ", reaches " + (lowest < 0 ? "before the start" : "past the end") + " of its array of " +
                   std::to_string(array.size()) + " elements. Its strides count elements.");
    }
    const int rank = static_cast<int>(counts.size());
    detail::check(symmap_exchange_add_block(get(), side, pe, tag, array.data() + (is_empty ? 0 : first), sizeof(T), rank, counts.data(), strides.data()));
  }

  symmap_exchange *handle_ = nullptr;
  std::optional<span<T>> base_;
  bool is_started_ = false, has_const_source_ = false;
  /* They are kept only so that start_on_each allocates nothing. */
  std::vector<void *> firsts_;
  std::vector<std::size_t> bytes_;
};

template <class Array>
exchange(const team &, const Array &) -> exchange<detail::value_of<const Array>>;

}  // namespace symmap

#endif
