// Listing the files and folders that were dropped on the page.
//
// Browsers have two ways to list a folder. Entries give every file, but Chromium denies them to a
// page that was opened from disk. Handles work there, but Chromium silently leaves out the names
// that Windows would not allow, such as those with ":" or "?". So entries are tried first.

/** @import { Listing } from "./types" */

/**
 * Returns the entries directly inside a folder.
 * @param {FileSystemDirectoryEntry} folder
 */
async function entriesIn(folder) {
  const reader = folder.createReader();
  const entries = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return entries;
    entries.push(...batch);
  }
}

/**
 * Adds a file, or all the files under a folder, to a listing. It throws if `entry` itself cannot be
 * read, and lists anything further down that cannot as unreadable.
 * @param {FileSystemEntry} entry
 * @param {string} path
 * @param {Listing} listing
 */
async function listEntry(entry, path, listing) {
  if (entry.isFile) {
    const fileEntry = /** @type {FileSystemFileEntry} */ (entry);
    const contents = await new Promise((resolve, reject) => fileEntry.file(resolve, reject));
    listing.files.push({ path, contents });
    return;
  }
  for (const child of await entriesIn(/** @type {FileSystemDirectoryEntry} */ (entry))) {
    const childPath = `${path}/${child.name}`;
    await listEntry(child, childPath, listing).catch(() => listing.unreadable.push(childPath));
  }
}

/**
 * Does for a handle what `listEntry` does for an entry.
 * @param {FileSystemHandle} handle
 * @param {string} path
 * @param {Listing} listing
 */
async function listHandle(handle, path, listing) {
  if (handle instanceof FileSystemFileHandle) {
    listing.files.push({ path, contents: await handle.getFile() });
    return;
  }
  for await (const [name, child] of /** @type {FileSystemDirectoryHandle} */ (handle)) {
    const childPath = `${path}/${name}`;
    await listHandle(child, childPath, listing).catch(() => listing.unreadable.push(childPath));
  }
}

/**
 * Adds one dropped file or folder to a listing.
 * @param {DataTransferItem} item
 * @param {Listing} listing
 */
async function listItem(item, listing) {
  // An item is emptied once the drop's event ends, so all is asked of it before the first await.
  const entry = item.webkitGetAsEntry();
  const file = item.getAsFile();
  if (!entry?.isDirectory) {
    if (file) listing.files.push({ path: file.name, contents: file });
    return;
  }
  const pendingHandle = item.getAsFileSystemHandle?.().catch(() => null);
  try {
    await listEntry(entry, entry.name, listing);
  } catch {
    const handle = await pendingHandle;
    const noteUnreadable = () => listing.unreadable.push(entry.name);
    if (handle) {
      listing.mayLackFiles = true;
      await listHandle(handle, entry.name, listing).catch(noteUnreadable);
    } else {
      noteUnreadable();
    }
  }
}

/**
 * Returns all that was dropped. It must be called while the drop's event is being handled.
 * @param {DataTransfer} transfer
 */
export async function listDrop(transfer) {
  /** @type {Listing} */
  const listing = { files: [], unreadable: [], mayLackFiles: false };
  await Promise.all([...transfer.items].map((item) => listItem(item, listing)));
  return listing;
}
