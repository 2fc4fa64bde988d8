//! What the last release leaves behind. Its binary is `/released/cgwarden`.

mod v2;
