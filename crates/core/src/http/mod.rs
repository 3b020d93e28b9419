//! HTTP messages and their authentication, independent of any client.

pub mod class;
pub mod credentials;
pub mod oauth;
pub mod paging;
pub mod request;
pub mod response;
pub mod retry_after;
pub mod signature;
pub mod token_cipher;
