/* symmap.hpp, on a team of a communicator. With REFUSED_LINE set to a number, it holds a line that must not compile. */
#include <symmap.hpp>

#include <cstdint>
#include <numeric>
#if __cplusplus >= 202002L
#include <span>
#endif

#include "check.h"

/* Demands an error of symmap's, with `text` in its message. */
#define THROWS(call, text) CHECK(throws([&] { call; }, text))

template <class Call>
static bool throws(Call call, const char *text) {
  try {
    call();
  } catch (const symmap::error &error) {
    return strstr(error.what(), text) || !puts(error.what());
  }
  return false;
}

using symmap::op;
using symmap::span;
using Longs = std::vector<long>;

/* It outlives MPI. */
static symmap::team team;
static int me, pes, next, previous;

static Longs from(long first, size_t count) {
  Longs values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

static void collectives() {
  const size_t n = static_cast<size_t>(pes);
  const std::array<float, 2> floats{1.5F, static_cast<float>(-me)};
  float least[2];
  team.allreduce(least, floats, op::min);
  CHECK(least[0] == 1.5F && least[1] == static_cast<float>(1 - pes));
  CHECK(team.allreduce(1 << me, op::bit_or) == (1 << pes) - 1 && team.allreduce(size_t{1} << 63, op::max) == size_t{1} << 63);
  CHECK(team.allreduce(std::complex<double>(1, 2), op::sum) == std::complex<double>(pes, 2 * pes));

  Longs sums(me == 0 ? 2 : 0), all(n), word{me};
  team.reduce(sums, Longs{1, 2}, op::sum, 0);
  CHECK(me != 0 || (sums == Longs{pes, 2 * pes}));
  team.allgather(all, word);
  team.broadcast(word, pes - 1);
  CHECK(all == from(0, n) && word[0] == pes - 1);
  team.alltoall(all, all);
  CHECK(all == Longs(n, me));

  std::vector<short> counts(n), own(n, static_cast<short>(me));
  std::iota(counts.begin(), counts.end(), short{0});
  Longs uneven(n * (n - 1) / 2), back(n * static_cast<size_t>(me));
  team.allgatherv(uneven, counts, from(me * (me - 1) / 2, static_cast<size_t>(me)));
  team.alltoallv(back, own, uneven, counts);
  CHECK(uneven == from(0, uneven.size()) && (me == 0 || back.back() == me * (me + 1) / 2 - 1));

  const symmap::team odd = team.split(me % 2 ? 0 : -1, -me);
  CHECK(static_cast<bool>(odd) == (me % 2 == 1) && (!odd || odd.n_pes() == pes / 2));
}

template <class Index>
static void a_list_of() {
  const Longs source = from(1000 * me, 300);
  Longs dest(3);
  const std::vector<Index> indices{std::numeric_limits<Index>::max() > 200 ? Index(200) : Index(127), 0};
  symmap::exchange<long> x(team);
  x.send(next, 0, source, indices);
  x.receive(previous, 0, dest, {2, 0});
  x.commit(), x.start(), x.wait();
  CHECK((dest == Longs{1000 * previous, 0, 1000 * previous + static_cast<long>(indices[0])}));
}

static void lists_have_any_integer_type() {
  a_list_of<int8_t>(), a_list_of<uint8_t>(), a_list_of<int16_t>(), a_list_of<uint16_t>();
  a_list_of<int>(), a_list_of<unsigned>(), a_list_of<long long>(), a_list_of<size_t>();
}

static void blocks_and_spans_of_mapped_structs() {
  struct cell {
    int pe, index;
  } cells[12];
  for (int i = 0; i < 12; i++) cells[i] = {me, i};
#pragma omp target data map(cells)
  {
    symmap::exchange<cell> x(team);
    x.set_op(op::replace);
    x.send_block(next, 0, cells, 11, {2, 2}, {-1, -4});
    x.receive(previous, 0, span(cells).subspan(4, 4));
    x.commit(), x.start();
    while (!x.test()) {}
  }
  CHECK(cells[4].pe == previous && cells[4].index == 11 && cells[7].index == 6 && cells[8].pe == me);
}

static void a_halo_and_its_reverse() {
  const int side = 4;
  Longs u = from(10 * me, side), v = from(-10 * me, side);
  symmap::exchange<long> halo;
  halo = symmap::exchange<long>::halo(team, {side}, {1}, std::array{previous, next}, false);
  halo.start_on(u, span(v.data(), v.size())), halo.wait();
  CHECK(u[0] == 10 * previous + 2 && v[3] == -10 * next + 1);
  auto back = halo.reverse(op::sum);
  std::vector<Longs> both{u, v};
  back.start_on_each(both), back.wait();
  CHECK(both[0][1] == 2 * u[1] && both[1][2] == 2 * v[2]);
  back.start_on_each(std::vector<span<long>>{u}), back.wait();
  CHECK(u == both[0]);
#if __cplusplus >= 202002L
  halo.start_on(std::span(u)), halo.wait();
  CHECK(u[0] == 2 * (10 * previous + 2));
#endif
}

/* The example of docs/cpp.md. */
static void a_halo_on_pointers(double *u, double *v, size_t nx, size_t ny, int *neighbours) {
  const auto all = symmap::team::from_comm(MPI_COMM_WORLD);
  auto halo = symmap::exchange<double>::halo(all, {nx, ny}, {1, 1}, symmap::span(neighbours, 4), false);

  halo.start_on(symmap::span(u, nx * ny), symmap::span(v, nx * ny));
  halo.wait();
}

static void a_partial_halo() {
  std::vector<double> u(9, me), v(9, -me);
  int neighbours[] = {previous, next, -1, -1};
  a_halo_on_pointers(u.data(), v.data(), 3, 3, neighbours);
  CHECK(u[3] == previous && v[5] == -next && u[1] == me);
  auto inner = symmap::exchange<long>::partial_halo(team, {5}, {2}, {1}, {previous, next}, false);
  Longs w(5, me);
  inner.start_on(w), inner.wait();
  CHECK((w == Longs{me, previous, me, next, me}));
}

static void an_exception_waits_for_the_step() {
  Longs u = from(10 * me, 4);
  try {
    auto halo = symmap::exchange<long>::halo(team, {4}, {1}, {previous, next}, false);
    if (me == 0) usleep(20000);
    halo.start_on(u);
    throw std::logic_error("");
  } catch (const std::logic_error &) {
    CHECK(u[0] == 10 * previous + 2);
  }
}

static void mistakes() {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  Longs u(4), too_short(3);
  const Longs &fixed = u;
  THROWS(team.allreduce(u, too_short, op::sum), "`dest` has 4 elements, where the call needs 3");
  THROWS(team.allgatherv(u, std::vector<int>(static_cast<size_t>(pes), -1), u), "one is negative");
  THROWS(team.allreduce(me == 0 ? too_short : u, fixed, op::sum), "`dest` has 3 elements, where the call needs 4");
  THROWS(span(u).subspan(2, 3), "not within an array of 4");
  THROWS(symmap::exchange<long>::halo(team, {4}, {1, 1}, {previous, next}, false), "`widths` has 2 elements");
  THROWS(symmap::exchange<long>::halo(team, {4}, {2}, {previous, next}, false), "wider than the domain");
  auto halo = symmap::exchange<long>::halo(team, {4}, {1}, {previous, next}, false);
  THROWS(halo.start_on(u, too_short), "array 1 of the start, counted from 0, is too short: it has 24 bytes");
  Longs too_long(6);
  THROWS(halo.start_on(too_long), "Count the ghosts in the halo's extents");

  THROWS(symmap::exchange(team, u).send(next, 0, too_short), "not part of the exchange's base");
  symmap::exchange<long> x(team);
  THROWS(x.send(next, 0, u, {4}), "the array has 4 elements");
  THROWS(x.send(next, 0, u, std::array<short, 1>{-1}), "is -1");
  THROWS(x.send_block(next, 0, u, 1, {2}, {3}), "with tag 0, which starts at index 1, reaches past the end of its array");
  THROWS(x.send_block(next, 0, u, 1, {2}, {-2}), "reaches before the start of its array");
  int list[] = {1};
#pragma omp target data map(to : list)
  {
    list[0] = 2;
    THROWS(x.send(next, 0, u, list), "symmap_device_copy");
  }
  x.send(next, 0, fixed), x.receive(previous, 0, span(too_long).subspan(0, 4)), x.commit();
  THROWS((void)x.reverse(op::sum), "sent as const");
  THROWS(symmap::exchange<char>(team).set_op(op::sum), "can only be replaced");
#if REFUSED_LINE == 1
  x.receive(next, 0, fixed);
#elif REFUSED_LINE == 2
  x.send(next, 0, Longs(4));
#elif REFUSED_LINE == 3
  std::vector<double> reals(4);
  halo.start_on(reals);
#elif REFUSED_LINE == 4
  halo.start_on(u.data());
#endif
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  team = symmap::team::from_comm(MPI_COMM_WORLD);
  me = team.my_pe(), pes = team.n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  collectives(), lists_have_any_integer_type(), blocks_and_spans_of_mapped_structs(), a_halo_and_its_reverse();
  a_partial_halo(), an_exception_waits_for_the_step(), mistakes();
  if (getenv("WITH_INIT")) {
    symmap_init();
    const auto world = symmap::team::world();
    CHECK(world.allreduce(1.0, op::sum) == pes);
    symmap_finalize();
  }
  MPI_Finalize();
}
