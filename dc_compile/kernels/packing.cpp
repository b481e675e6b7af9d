// What data/graphs.py and data/packed.py do, in one pass over each molecule's arrays.
// It takes only regular input, as DMPNNFeaturizer makes it. For anything else it returns None,
// and the NumPy code packs the molecules or names the fault.
#include <Python.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <vector>

namespace {

using std::vector;
using Index = int64_t;
using Key = uint64_t;

struct Irregular {};

Key scramble(Key key, Key salt) {
  key += salt;
  key = (key ^ (key >> 31)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 31)) * 0x94D049BB133111EB;
  return key ^ (key >> 31);
}

// A dense two-dimensional array of 8-byte items, borrowed from Python.
template <typename T>
struct Array {
  Py_buffer view;
  const T* data;
  Index rows, columns;

  Array(PyObject* object, const char* formats) {
    if (PyObject_GetBuffer(object, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
      PyErr_Clear();
      throw Irregular();
    }
    if (view.ndim != 2 || view.itemsize != 8 || view.format[1] || !strchr(formats, view.format[0])) {
      PyBuffer_Release(&view);
      throw Irregular();
    }
    data = static_cast<const T*>(view.buf), rows = view.shape[0], columns = view.shape[1];
  }
  Array(const Array&) = delete;
  ~Array() { PyBuffer_Release(&view); }
};

// Numbers keys in the order in which they first come. Without `share`, every key counts as new.
struct Numbering {
  vector<Key> keys;
  vector<int32_t> slots = vector<int32_t>(256, -1);
  bool is_new = false;

  int32_t& slot(Key key) {
    size_t at = key & (slots.size() - 1);
    while (slots[at] >= 0 && keys[slots[at]] != key) at = (at + 1) & (slots.size() - 1);
    return slots[at];
  }

  int32_t number(Key key, bool share = true) {
    is_new = !share || slot(key) < 0;
    if (!is_new) return slot(key);
    keys.push_back(key);
    if (share) slot(key) = keys.size() - 1;
    if (share && keys.size() * 3 > slots.size()) {
      slots.assign(slots.size() * 4, -1);
      for (size_t known = 0; known < keys.size(); known++) slot(keys[known]) = known;
    }
    return keys.size() - 1;
  }
};

// Distinct feature rows.
struct Table : Numbering {
  Index width;
  vector<Key> multipliers;
  vector<float> rows;

  explicit Table(Index width) : width(width) {
    for (Index j = 0; j < width; j++) multipliers.push_back(scramble(j, 1) | 1);
  }

  int32_t number_of(const double* row) {
    Key sum = 0;
    for (Index j = 0; j < width; j++) {
      Key bits;
      memcpy(&bits, row + j, sizeof bits);
      // Round numbers have their low bits clear, which would waste most of the product.
      sum += (bits ^ (bits >> 32)) * multipliers[j];
    }
    const int32_t type = number(scramble(sum, 2));
    for (Index j = 0; is_new && j < width; j++) {
      rows.push_back(row[j]);
      if (!std::isfinite(rows.back())) throw Irregular();
    }
    return type;
  }
};

// Sparse rows, written one after the other. Entries of one row with the same column are added up.
struct Rows {
  vector<Index> offsets{0}, latest;
  vector<int32_t> columns;
  vector<float> weights;

  void add(int32_t column, float weight) {
    if (size_t(column) >= latest.size()) latest.resize(2 * column + 64, -1);
    if (latest[column] >= offsets.back()) {
      weights[latest[column]] += weight;
      return;
    }
    latest[column] = columns.size();
    columns.push_back(column);
    weights.push_back(weight);
  }

  void end_row() { offsets.push_back(columns.size()); }
};

struct Packer {
  int rounds;
  double divisor;
  bool share;
  Table atom_table, edge_table;
  Numbering bond_table, bond_environments, atom_environments;
  vector<float> bond_rows;
  vector<int32_t> environment_types;
  Rows walks, incoming, members;

  // The molecule at hand. Bonds that end at an atom are a list, from `first` through `next`.
  const Index *sources, *targets;
  vector<int32_t> atom_types, bond_types, environments, first, next;
  vector<Key> messages, arriving;
  Rows frontier;

  int32_t bond_type(int32_t atom, int32_t edge) {
    const int32_t type = bond_table.number(scramble(atom_table.keys[atom], 5) + edge_table.keys[edge]);
    if (bond_table.is_new) {
      const float* left = atom_table.rows.data() + atom * atom_table.width;
      const float* right = edge_table.rows.data() + edge * edge_table.width;
      bond_rows.insert(bond_rows.end(), left, left + atom_table.width);
      bond_rows.insert(bond_rows.end(), right, right + edge_table.width);
    }
    return type;
  }

  void count_walks(int32_t bond) {
    frontier.add(bond, 1);
    for (int round = 0; round < rounds; round++) {
      const Index begin = frontier.offsets.back(), end = frontier.columns.size();
      frontier.end_row();
      for (Index entry = begin; entry < end; entry++) {
        const int32_t later = frontier.columns[entry];
        for (int32_t earlier = first[sources[later]]; earlier >= 0; earlier = next[earlier])
          if (earlier != (later ^ 1)) frontier.add(earlier, frontier.weights[entry]);
      }
    }
    walks.add(2 * bond_types[bond], 1);
    for (size_t entry = frontier.offsets.back(); entry < frontier.columns.size(); entry++)
      walks.add(2 * bond_types[frontier.columns[entry]] + 1, frontier.weights[entry]);
    walks.end_row();
    for (int32_t seen : frontier.columns) frontier.latest[seen] = -1;
    frontier.offsets.resize(1), frontier.columns.clear(), frontier.weights.clear();
  }

  void sum_at_atoms(Index atoms) {
    arriving.assign(atoms, 0);
    for (size_t bond = 0; bond < messages.size(); bond++) arriving[targets[bond]] += messages[bond];
  }

  void read(const Array<double>& nodes, const Array<double>& edges, const Array<Index>& ends) {
    const Index atoms = nodes.rows, bonds = edges.rows;
    if (nodes.columns != atom_table.width || edges.columns != edge_table.width || !atoms ||
        ends.rows != 2 || ends.columns != bonds || bonds % 2)
      throw Irregular();
    sources = ends.data, targets = ends.data + bonds;
    atom_types.resize(atoms), first.assign(atoms, -1);
    bond_types.resize(bonds), next.resize(bonds), messages.resize(bonds), environments.resize(bonds);
    for (Index atom = 0; atom < atoms; atom++)
      atom_types[atom] = atom_table.number_of(nodes.data + atom * nodes.columns);
    for (Index bond = 0; bond < bonds; bond++) {
      if (sources[bond] < 0 || sources[bond] >= atoms || sources[bond] != targets[bond ^ 1])
        throw Irregular();
      const int32_t edge = edge_table.number_of(edges.data + bond * edges.columns);
      bond_types[bond] = bond_type(atom_types[sources[bond]], edge);
      messages[bond] = bond_table.keys[bond_types[bond]];
    }
    for (Index bond = 0; bond < bonds; bond++) {
      next[bond] = first[targets[bond]];
      first[targets[bond]] = bond;
    }
  }

  void add(const Array<double>& nodes, const Array<double>& edges, const Array<Index>& ends) {
    read(nodes, edges, ends);
    const Index atoms = nodes.rows, bonds = edges.rows;
    for (int round = 0; round < rounds; round++) {
      sum_at_atoms(atoms);
      for (Index bond = 0; bond < bonds; bond += 2) {
        const Key forth = messages[bond], back = messages[bond + 1];
        messages[bond] = arriving[sources[bond]] - back;
        messages[bond + 1] = arriving[targets[bond]] - forth;
      }
    }
    for (Index bond = 0; bond < bonds; bond++) {
      const Key own = scramble(bond_table.keys[bond_types[bond]], 3);
      messages[bond] = scramble(messages[bond] + own, 4);
      environments[bond] = bond_environments.number(messages[bond], share);
      if (bond_environments.is_new) count_walks(bond);
    }
    sum_at_atoms(atoms);
    for (Index atom = 0; atom < atoms; atom++) {
      const Key key = arriving[atom] + atom_table.keys[atom_types[atom]];
      members.add(atom_environments.number(key, share), 1);
      if (!atom_environments.is_new) continue;
      environment_types.push_back(atom_types[atom]);
      for (int32_t bond = first[atom]; bond >= 0; bond = next[bond]) incoming.add(environments[bond], 1);
      incoming.end_row();
    }
    for (size_t entry = members.offsets.back(); entry < members.weights.size(); entry++)
      members.weights[entry] /= std::isnan(divisor) ? atoms : divisor;
    members.end_row();
  }
};

template <typename T>
PyObject* bytes_of(const vector<T>& values) {
  return PyByteArray_FromStringAndSize((const char*)values.data(), values.size() * sizeof(T));
}

PyObject* bytes_of(const Rows& rows) {
  return Py_BuildValue("NNN", bytes_of(rows.offsets), bytes_of(rows.columns), bytes_of(rows.weights));
}

}  // namespace

// Takes three lists of equal length. A divisor of NaN stands for each molecule's number of atoms.
extern "C" PyObject* dc_pack(PyObject* nodes, PyObject* edges, PyObject* ends, Index atom_width,
                             Index edge_width, int rounds, double divisor, bool share) try {
  Packer p{rounds, divisor, share, Table(atom_width), Table(edge_width)};
  for (Py_ssize_t i = 0; i < PyList_Size(nodes); i++)
    p.add(Array<double>(PyList_GetItem(nodes, i), "d"), Array<double>(PyList_GetItem(edges, i), "d"),
          Array<Index>(PyList_GetItem(ends, i), "lq"));
  return Py_BuildValue("(NN)(NN)(NNN)N(NN)", bytes_of(p.atom_table.rows), bytes_of(p.atom_table.keys),
                       bytes_of(p.bond_rows), bytes_of(p.bond_table.keys), bytes_of(p.walks),
                       bytes_of(p.incoming), bytes_of(p.members), bytes_of(p.environment_types),
                       bytes_of(p.bond_environments.keys), bytes_of(p.atom_environments.keys));
} catch (const Irregular&) {
  Py_RETURN_NONE;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}
