//! Reads all pages of the full, current item that a delivery refers to.

use serde_json::Value;

use super::SourceError;
use crate::{
    contract::source::{NestedList, Reread, Source, render_with},
    http::{paging::Paging, request::Request, response::HttpResponse},
    template::RenderError,
    value::pointer::Pointer,
};

#[derive(Debug)]
pub enum FetchError {
    /// The response has no item. It may still exist, since a provider may hide old items.
    Missing,
    /// The item changed between two pages.
    Changed,
    Invalid(SourceError),
}

impl Reread {
    pub fn render_request(
        &self,
        reference: &Value,
        cursor: Option<&str>,
    ) -> Result<Request, RenderError> {
        let paging = self.list.as_ref().map_or(&Paging::Link, |(_, paging)| paging);
        render_with("payload", reference, |scope| {
            paging.render_request(&self.read.request, scope, cursor)
        })
    }

    /// Appends page `page_number` to `item`. Returns the next cursor, or `None` after the last
    /// page.
    pub fn append_page(
        &self,
        source: &Source,
        item: &mut Option<Value>,
        request_and_response: (&Request, &HttpResponse),
        page_number: u32,
    ) -> Result<Option<String>, FetchError> {
        let page = self.read.extract_object(request_and_response.1).ok_or(FetchError::Missing)?;
        let Some((list, paging)) = &self.list else {
            *item = Some(page.clone());
            return Ok(None);
        };
        let elements = get_list(page, list)?;
        match item {
            None => *item = Some(page.clone()),
            Some(item) if source.render_version(item) != source.render_version(page) => {
                return Err(FetchError::Changed);
            }
            Some(item) => get_list_mut(item, list)?.extend_from_slice(elements),
        }
        paging
            .find_next_page(&source.route.endpoint, request_and_response, elements, page_number)
            .map_err(|error| FetchError::Invalid(error.into()))
    }

    /// Returns the index and the next cursor of each element whose nested list has more pages.
    pub fn list_nested_cursors(&self, item: &Value) -> Result<Vec<(usize, String)>, FetchError> {
        let (Some((list, _)), Some(nested)) = (&self.list, &self.nested) else {
            return Ok(Vec::new());
        };
        let mut cursors = Vec::new();
        for (index, element) in get_list(item, list)?.iter().enumerate() {
            cursors.extend(nested.get_next_cursor(element)?.map(|cursor| (index, cursor)));
        }
        Ok(cursors)
    }
}

impl NestedList {
    /// Renders the request for the page after `cursor` in element `index` of `outer_list`.
    pub fn render_request(
        &self,
        item: &Value,
        (outer_list, index): (&Pointer, usize),
        cursor: &str,
    ) -> Result<Request, FetchError> {
        let elements = get_list(item, outer_list)?;
        let previous = index.checked_sub(1).map_or(&Value::Null, |index| &elements[index]);
        render_with("item", item, |scope| {
            let payload = self.payload.render(&scope.with_variable("previous", previous))?;
            let cursor = cursor.into();
            self.read
                .request
                .render(&scope.with_variable("payload", &payload).with_variable("cursor", &cursor))
        })
        .map_err(|error| FetchError::Invalid(error.into()))
    }

    /// Appends the page in `response` to element `index` of `outer_list`. Returns the next cursor.
    pub fn append_page(
        &self,
        source: &Source,
        item: &mut Value,
        (outer_list, index): (&Pointer, usize),
        response: &HttpResponse,
    ) -> Result<Option<String>, FetchError> {
        let page = self.read.extract_object(response).ok_or(FetchError::Missing)?;
        if source.render_version(item) != source.render_version(page) {
            return Err(FetchError::Changed);
        }
        let element = &mut get_list_mut(item, outer_list)?[index];
        let continuation = (get_list(page, outer_list)?.first())
            .filter(|continuation| self.id.find_first(continuation) == self.id.find_first(element))
            .ok_or(FetchError::Changed)?;
        get_list_mut(element, &self.list)?.extend_from_slice(get_list(continuation, &self.list)?);
        self.get_next_cursor(continuation)
    }

    fn get_next_cursor(&self, element: &Value) -> Result<Option<String>, FetchError> {
        match (self.has_more.find_first(element), self.cursor.get_text(element)) {
            (Some(Value::Bool(false)), _) => Ok(None),
            (Some(Value::Bool(true)), Some(cursor)) => Ok(Some(cursor)),
            _ => Err(FetchError::Invalid(SourceError::MissingNestedCursor {
                has_more: self.has_more.clone(),
                cursor: self.cursor.clone(),
            })),
        }
    }
}

fn get_list<'a>(value: &'a Value, list: &Pointer) -> Result<&'a [Value], FetchError> {
    let elements = list.find_first(value).and_then(Value::as_array);
    elements.map(Vec::as_slice).ok_or_else(|| create_missing_list_error(list))
}

fn get_list_mut<'a>(
    value: &'a mut Value,
    list: &Pointer,
) -> Result<&'a mut Vec<Value>, FetchError> {
    let elements = value.pointer_mut(&list.to_string()).and_then(Value::as_array_mut);
    elements.ok_or_else(|| create_missing_list_error(list))
}

fn create_missing_list_error(list: &Pointer) -> FetchError {
    FetchError::Invalid(SourceError::MissingList { pointer: list.clone() })
}
