fn main() {
    // The migrations are embedded in the binary, so adding a migration file must trigger a rebuild.
    println!("cargo::rerun-if-changed=../../migrations");
    // The query macros write to this directory only when they are expanded.
    println!("cargo::rerun-if-env-changed=SQLX_OFFLINE_DIR");
}
