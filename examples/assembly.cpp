/* Finite-element assembly on a mesh that is split among the ranks. Each rank adds up the contributions of its own elements, so a node
 * on a border has only a part of its mass and its force. One exchange sums those parts, on every rank that shares the node.
 *
 * The mesh is a square of triangles, but nothing after `partition` knows that. The program never calls symmap_init. Its one argument
 * is the number of cells along a side. */
#include <omp.h>
#include <symmap.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <vector>

/* One rank's elements, and their nodes. */
struct Mesh {
  /* Three nodes for each element. */
  std::vector<int> corners;
  /* For each node: its number in the whole mesh, its x and y, and its temperature. */
  std::vector<int> numbers;
  std::vector<double> places, heat;
  /* For each neighbouring rank, the nodes that it has too, in the order of their numbers. */
  std::map<int, std::vector<int>> shared;
};

/* The part of `rank`. The parts are sectors around the centre, so that one node is shared by all. */
static Mesh partition(int side, int rank, int ranks) {
  std::vector<int> own_corners;
  std::map<int, std::vector<int>> ranks_at;
  for (int cell = 0; cell < side * side; cell++) {
    const int x = cell % side, y = cell / side, node = y * (side + 1) + x;
    const double turns = std::atan2(y + 0.5 - side / 2, x + 0.5 - side / 2) / (2 * M_PI) + 0.5;
    const int owner = static_cast<int>(turns * ranks) % ranks;
    for (const int corner : {node, node + 1, node + side + 2, node, node + side + 2, node + side + 1}) {
      std::vector<int> &users = ranks_at[corner];
      if (std::count(users.begin(), users.end(), owner) == 0) users.push_back(owner);
      if (owner == rank) own_corners.push_back(corner);
    }
  }
  Mesh mesh;
  for (const auto &[number, users] : ranks_at) {
    if (std::count(users.begin(), users.end(), rank) == 0) continue;
    for (const int other : users)
      if (other != rank) mesh.shared[other].push_back(static_cast<int>(mesh.numbers.size()));
    /* The nodes are a little out of line, so that no two elements are alike. */
    const double x = number % (side + 1) + 0.2 * std::sin(number), y = number / (side + 1) + 0.2 * std::cos(number);
    mesh.numbers.push_back(number);
    mesh.places.insert(mesh.places.end(), {x, y});
    mesh.heat.push_back(std::sin(x) * std::cos(0.5 * y));
  }
  for (const int number : own_corners)
    mesh.corners.push_back(static_cast<int>(std::lower_bound(mesh.numbers.begin(), mesh.numbers.end(), number) - mesh.numbers.begin()));
  return mesh;
}

/* Adds each element's lumped mass, and its stiffness times the temperature, onto its nodes. Those two arrays are mapped. */
static void assemble(const Mesh &mesh, double *mass, double *force) {
  const int *corners = mesh.corners.data();
  const double *places = mesh.places.data(), *heat = mesh.heat.data();
  const size_t elements = mesh.corners.size() / 3, nodes = mesh.heat.size();
#pragma omp target teams distribute parallel for map(to : corners[0 : 3 * elements], places[0 : 2 * nodes], heat[0 : nodes])
  for (size_t element = 0; element < elements; element++) {
    const int *node = corners + 3 * element;
    double dx[3], dy[3], slope_x = 0, slope_y = 0;
    for (int i = 0; i < 3; i++) {
      const double *from = places + 2 * node[(i + 1) % 3], *to = places + 2 * node[(i + 2) % 3];
      dx[i] = to[0] - from[0], dy[i] = to[1] - from[1];
      slope_x += dx[i] * heat[node[i]], slope_y += dy[i] * heat[node[i]];
    }
    const double area = (dx[0] * dy[1] - dx[1] * dy[0]) / 2;
    for (int i = 0; i < 3; i++) {
#pragma omp atomic
      mass[node[i]] += area / 3;
#pragma omp atomic
      force[node[i]] += (dx[i] * slope_x + dy[i] * slope_y) / (4 * area);
    }
  }
}

/* ---- With symmap ---- */

static symmap::exchange<double> prepare_symmap(const symmap::team &team, const Mesh &mesh) {
  std::vector<double> any_field(mesh.numbers.size());
  symmap::exchange sums(team, any_field);
  sums.set_op(symmap::op::sum);
  for (const auto &[rank, nodes] : mesh.shared) {
    sums.send(rank, 0, any_field, nodes);
    sums.receive(rank, 0, any_field, nodes);
  }
  sums.commit();
  return sums;
}

static void sum_with_symmap(symmap::exchange<double> &sums, std::vector<double> &mass, std::vector<double> &force) {
  sums.start_on(mass, force);
  sums.wait();
}

/* ---- With MPI, through the host ---- */

static void sum_with_mpi(const Mesh &mesh, double *mass, double *force) {
  std::vector<int> listed;
  for (const auto &[rank, nodes] : mesh.shared) listed.insert(listed.end(), nodes.begin(), nodes.end());
  const size_t count = listed.size();
  std::vector<double> outbox(2 * count), inbox(2 * count);
  const int *list = listed.data();
  double *out = outbox.data(), *in = inbox.data();
#pragma omp target teams distribute parallel for map(to : list[0 : count]) map(from : out[0 : 2 * count])
  for (size_t i = 0; i < count; i++) out[2 * i] = mass[list[i]], out[2 * i + 1] = force[list[i]];
  std::vector<MPI_Request> requests(2 * mesh.shared.size());
  MPI_Request *request = requests.data();
  size_t first = 0;
  for (const auto &[rank, nodes] : mesh.shared) {
    const int length = static_cast<int>(2 * nodes.size());
    MPI_Irecv(in + first, length, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD, request++);
    MPI_Isend(out + first, length, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD, request++);
    first += 2 * nodes.size();
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
#pragma omp target teams distribute parallel for map(to : list[0 : count], in[0 : 2 * count])
  for (size_t i = 0; i < count; i++) {
#pragma omp atomic
    mass[list[i]] += in[2 * i];
#pragma omp atomic
    force[list[i]] += in[2 * i + 1];
  }
}

/* ---- The check ---- */

struct Fields {
  std::vector<double> mass, force;
};

/* Assembles on the device, and calls `sum` while the fields are still there. */
template <class Sum>
static Fields solve(const Mesh &mesh, Sum sum) {
  const size_t nodes = mesh.heat.size();
  Fields fields{std::vector<double>(nodes), std::vector<double>(nodes)};
  double *mass = fields.mass.data(), *force = fields.force.data();
#pragma omp target data map(tofrom : mass[0 : nodes], force[0 : nodes])
  {
    assemble(mesh, mass, force);
    sum(fields);
  }
  return fields;
}

/* Collective. Compares every node with the `whole` mesh's, which one rank has assembled alone. */
static bool is_correct(const char *way, const Mesh &mesh, const Fields &ours, const Fields &whole) {
  long wrong = 0;
  for (size_t i = 0; i < mesh.numbers.size(); i++) {
    const size_t number = static_cast<size_t>(mesh.numbers[i]);
    wrong += !(std::abs(ours.mass[i] - whole.mass[number]) < 1e-12 && std::abs(ours.force[i] - whole.force[number]) < 1e-12);
  }
  int rank, ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%s: %s on %d ranks\n", way, wrong == 0 ? "correct" : "WRONG", ranks);
  return wrong == 0;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  const auto team = symmap::team::from_comm(MPI_COMM_WORLD);
  char *rest = nullptr;
  const long side = argc > 1 ? std::strtol(argv[1], &rest, 10) : 100;
  if (argc > 2 || (rest && *rest) || side < 1 || side > 2000) {
    if (team.my_pe() == 0) std::fprintf(stderr, "assembly: the one argument is the cells along a side, from 1 to 2000.\n");
    MPI_Finalize();
    return 2;
  }
  omp_set_default_device(team.my_pe() % std::max(1, omp_get_num_devices()));

  const Mesh mesh = partition(static_cast<int>(side), team.my_pe(), team.n_pes());
  const Fields whole = solve(partition(static_cast<int>(side), 0, 1), [](Fields &) {});
  auto sums = prepare_symmap(team, mesh);
  const Fields by_symmap = solve(mesh, [&](Fields &it) { sum_with_symmap(sums, it.mass, it.force); });
  const Fields by_mpi = solve(mesh, [&](Fields &it) { sum_with_mpi(mesh, it.mass.data(), it.force.data()); });
  const bool symmap_is_correct = is_correct("symmap", mesh, by_symmap, whole), mpi_is_correct = is_correct("MPI", mesh, by_mpi, whole);
  MPI_Finalize();
  return symmap_is_correct && mpi_is_correct ? 0 : 1;
}
