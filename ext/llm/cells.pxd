# An answer that is still growing: a tree of cells, whose leaves are nodes on a tape.
#
# A container stays a leaf until something is added to it. Then it is opened, and has a cell for
# each member or item. What does not fit this, such as text added to an object, raises ValueError.

from libc.stdint cimport uint32_t
from libc.stdlib cimport free, malloc

from ..json.names cimport same_node
from ..json.tape cimport (
    ARRAY, DECIMAL, HEADER, NONE, OBJECT, SMALL, TRUE_, Node, end_of, size_of, tag_of, unit_at,
)

cdef enum:
    BLOCK_CELLS = 256
    WIDEST = 512  # cells that one search may pass

cdef enum Form:
    VACANT
    LEAF
    PIECES   # of a string
    MEMBERS
    ITEMS    # of a list that only grows
    NUMBERED  # of a list whose items a step finds by their index
    INDEXED  # of a list whose items arrive in pieces
    PARTS    # of content that mixes text and typed parts

cdef struct Cell:
    Node key  # a member's name, or an item's index, or NULL
    Node value
    Cell* first
    Cell* last
    Cell* next
    Cell* recent  # the child that was found last. Events repeat their order, so a search starts after it
    Form form

cdef struct Pool:
    Cell* block  # its first cell links to the block before
    int used


cdef inline Cell* new_cell(Pool* pool, Node key) except NULL:
    cdef Cell* cell
    if pool.block == NULL or pool.used == BLOCK_CELLS:
        cell = <Cell*>malloc(BLOCK_CELLS * sizeof(Cell))
        if cell == NULL:
            raise MemoryError
        cell.next, pool.block, pool.used = pool.block, cell, 1
    cell = pool.block + pool.used
    pool.used += 1
    cell.key, cell.next, cell.form = key, NULL, VACANT
    return cell


cdef inline void free_cells(Pool* pool) noexcept:
    cdef Cell* block
    while pool.block != NULL:
        block, pool.block = pool.block, pool.block.next
        free(block)


cdef inline void set_leaf(Cell* cell, Node value) noexcept:
    cell.form, cell.value = LEAF, value


cdef inline void start_as(Cell* cell, Form form) noexcept:
    cell.form, cell.first, cell.last, cell.recent = form, NULL, NULL, NULL


cdef inline Cell* add_child(Pool* pool, Cell* parent, Node key) except NULL:
    cdef Cell* child = new_cell(pool, key)
    if parent.last == NULL:
        parent.first = child
    else:
        parent.last.next = child
    parent.last = child
    return child


cdef inline bint is_filled(Node node) noexcept:
    """As Python's `bool`. No number here is so small that it would be read as 0."""
    cdef Node digit = node + HEADER
    if node == NULL or tag_of(node) == SMALL:
        return node != NULL and unit_at(digit, 4, 0) != 0
    if tag_of(node) == DECIMAL:
        while digit[0] in b"-0.":
            digit += 1
        return 49 <= digit[0] <= 57
    return tag_of(node) == TRUE_ or size_of(node) > 0


cdef inline bint is_null(Cell* cell) noexcept:
    return cell.form == VACANT or cell.form == LEAF and tag_of(cell.value) == NONE


cdef inline bint holds_something(Cell* cell) noexcept:
    return is_filled(cell.value) if cell.form == LEAF else cell.form != VACANT and cell.first != NULL


cdef inline Cell* child_named(Pool* pool, Cell* parent, Node name) except NULL:
    """A member of an open object. A new one is vacant."""
    cdef Cell* child = NULL if parent.recent == NULL else parent.recent.next
    cdef int passed = 0
    if child == NULL or not same_node(child.key, name):
        child = parent.first
        while child != NULL and not same_node(child.key, name):
            child, passed = child.next, passed + 1
        if passed > WIDEST:
            raise ValueError
        if child == NULL:
            child = add_child(pool, parent, name)
    parent.recent = child
    return child


cdef inline Cell* open_object(Pool* pool, Cell* cell) except NULL:
    """Whatever else the cell holds is replaced."""
    cdef Node name, end
    if cell.form != MEMBERS:
        name = end = NULL
        if cell.form == LEAF and tag_of(cell.value) == OBJECT:
            name, end = cell.value + HEADER, end_of(cell.value)
        start_as(cell, MEMBERS)
        while name < end:
            set_leaf(add_child(pool, cell, name), end_of(name))
            name = end_of(end_of(name))
    return cell


cdef inline Cell* open_list(Pool* pool, Cell* cell) except NULL:
    cdef Node old
    if cell.form != ITEMS:
        if holds_something(cell) and not (cell.form == LEAF and tag_of(cell.value) == ARRAY):
            raise ValueError
        old = cell.value if holds_something(cell) else NULL
        start_as(cell, ITEMS)
        if old != NULL:
            add_items(pool, cell, old)
    return cell


cdef inline int add_items(Pool* pool, Cell* parent, Node array) except -1:
    cdef Node item = array + HEADER
    while item < end_of(array):
        set_leaf(add_child(pool, parent, NULL), item)
        item = end_of(item)
    return 0
