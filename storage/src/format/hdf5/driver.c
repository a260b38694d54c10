/* An HDF5 file driver that hands every read and write to Rust (driver.rs), so that libhdf5's own
 * reads pass through our stores. It is in C because the layout of H5FD_class_t changes between
 * HDF5 releases, and here the compiler checks it against the real header. */

#include <hdf5.h>
#include <stdlib.h>
#include <string.h>

/* What Rust provides for one file. It must match `Callbacks` in driver.rs. `backing` is the Rust
 * object that has the file's bytes. `hold` adds a reference to it, or drops one if `held` is 0.
 * `raw` is not 0 when an array's values are read, as opposed to metadata. */
typedef struct {
    const void *backing;
    const char *name;
    uint64_t size;
    int (*read)(const void *backing, int raw, uint64_t address, size_t len, void *out);
    int (*write)(const void *backing, uint64_t address, size_t len, const void *bytes);
    int (*resize)(const void *backing, uint64_t size);
    void (*hold)(const void *backing, int held);
} callbacks_t;

/* An open file. libhdf5 knows only `public`, which must come first. `allocated` is the end of the
 * space that libhdf5 has handed out. */
typedef struct {
    H5FD_t public;
    callbacks_t rust;
    haddr_t allocated;
} file_t;

/* Opens the file that the access property list `fapl` describes, and keeps its backing alive. */
static H5FD_t *open_file(const char *name, unsigned flags, hid_t fapl, haddr_t most) {
    (void)flags, (void)most;
    const callbacks_t *rust = H5Pget_driver_info(fapl);
    /* A link to another file inherits the driver, and must not get this file's bytes. */
    if (!rust || strcmp(name, rust->name) != 0) return NULL;
    file_t *file = calloc(1, sizeof *file);
    if (!file) return NULL;
    file->rust = *rust;
    rust->hold(rust->backing, 1);
    return &file->public;
}

/* Closes a file, and releases its backing. */
static herr_t close_file(H5FD_t *public) {
    file_t *file = (file_t *)public;
    file->rust.hold(file->rust.backing, 0);
    free(file);
    return 0;
}

/* Orders two files. libhdf5 takes those that compare equal for the same file. */
static int compare(const H5FD_t *a, const H5FD_t *b) {
    uintptr_t first = (uintptr_t)((const file_t *)a)->rust.backing;
    uintptr_t second = (uintptr_t)((const file_t *)b)->rust.backing;
    return (first > second) - (first < second);
}

/* Reports the default driver's features, so that files are laid out and read as h5py's are. */
static herr_t features(const H5FD_t *file, unsigned long *flags) {
    (void)file;
    *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE |
             H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return ((const file_t *)file)->allocated;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t type, haddr_t end) {
    (void)type;
    ((file_t *)file)->allocated = end;
    return 0;
}

static haddr_t get_size(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return ((const file_t *)file)->rust.size;
}

/* Returns our own struct as the file's handle, for `chunkbench_leave_gap`. */
static herr_t get_handle(H5FD_t *file, hid_t fapl, void **handle) {
    (void)fapl;
    *handle = file;
    return 0;
}

static herr_t read_bytes(H5FD_t *public, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t len, void *out) {
    (void)dxpl;
    file_t *file = (file_t *)public;
    return file->rust.read(file->rust.backing, type == H5FD_MEM_DRAW, address, len, out);
}

static herr_t write_bytes(H5FD_t *public, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t len, const void *bytes) {
    (void)type, (void)dxpl;
    file_t *file = (file_t *)public;
    if (address + len > file->rust.size) file->rust.size = address + len;
    return file->rust.write(file->rust.backing, address, len, bytes);
}

/* Sets the file's size to the end of its allocated space. */
static herr_t resize(H5FD_t *public, hid_t dxpl, hbool_t closing) {
    (void)dxpl, (void)closing;
    file_t *file = (file_t *)public;
    file->rust.size = file->allocated;
    return file->rust.resize(file->rust.backing, file->allocated);
}

static const H5FD_class_t driver = {
    .version = H5FD_CLASS_VERSION,
    .value = 400, /* From the range that is set aside for private drivers. */
    .name = "chunkbench",
    .maxaddr = ((haddr_t)1 << 63) - 1,
    .fc_degree = H5F_CLOSE_WEAK,
    .fapl_size = sizeof(callbacks_t),
    .open = open_file,
    .close = close_file,
    .cmp = compare,
    .query = features,
    .get_eoa = get_allocated,
    .set_eoa = set_allocated,
    .get_eof = get_size,
    .get_handle = get_handle,
    .read = read_bytes,
    .write = write_bytes,
    .truncate = resize,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

/* Rust calls the two functions below, and must hold libhdf5's lock while it does. */

/* Leaves `len` bytes unused at the end of a file that is being written. */
herr_t chunkbench_leave_gap(hid_t id, uint64_t len) {
    void *file = NULL;
    if (H5Fget_vfd_handle(id, H5P_DEFAULT, &file) < 0) return -1;
    ((file_t *)file)->allocated += len;
    return 0;
}

/* Makes the access property list `fapl` use this driver. The first call registers the driver. */
herr_t chunkbench_set_driver(hid_t fapl, const callbacks_t *rust) {
    static hid_t id = H5I_INVALID_HID;
    if (id < 0) id = H5FDregister(&driver);
    return id < 0 ? -1 : H5Pset_driver(fapl, id, rust);
}
