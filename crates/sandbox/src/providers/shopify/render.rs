//! A sample order as Shopify's `Order` object. Each connection has all its `nodes`.

use serde_json::{Number, Value, json};

use super::{
    Address, Agreement, History, Line, LineType, Order, Sale, Tax, Transaction,
    line::divide_rounded,
};

impl Order {
    /// Omits the fields with entries per line unless `is_selected` accepts their name.
    pub(super) fn render(&self, is_selected: impl Fn(&str) -> bool) -> Value {
        let history = self.get_history();
        let tax_total =
            self.lines.iter().map(|line| self.build_sale(None, line).get_tax_total()).sum();
        let fulfillments = (1..).zip(&self.fulfillments).map(|(id, time)| {
            json!({"id": self.format_id("Fulfillment", id), "createdAt": time, "status": "SUCCESS"})
        });
        let disputes = (1..).zip(&self.disputes).map(|(id, status)| {
            json!({"id": self.format_id("OrderDisputeSummary", id), "initiatedAs": "CHARGEBACK", "status": status})
        });
        let payment_terms = (self.payment_due_at.as_ref())
            .map(|due_at| json!({"paymentSchedules": {"nodes": [{"dueAt": due_at}]}}));
        let customer = self.customer.map(
            |id| json!({"legacyResourceId": id.to_string(), "taxSettings": {"taxId": self.tax_id}}),
        );
        let mut order = json!({
            "id": self.get_id(), "legacyResourceId": self.get_legacy_id().to_string(), "name": format!("#{}", self.number),
            "createdAt": self.created_at, "processedAt": self.created_at, "updatedAt": self.updated_at, "cancelledAt": self.cancelled_at,
            "test": self.test, "taxesIncluded": self.taxes_included, "taxExempt": self.tax_exempt, "email": self.email,
            "sourceName": self.source_name, "requiresShipping": self.requires_shipping,
            "currencyCode": "EUR", "presentmentCurrencyCode": self.currency,
            "displayFinancialStatus": get_financial_status(&history),
            "customer": customer, "purchasingEntity": self.customer.map(|_| json!({"__typename": "Customer"})),
            "totalPriceSet": self.render_money(self.get_total()), "totalTaxSet": self.render_money(tax_total),
            "paymentTerms": payment_terms, "fulfillments": fulfillments.collect::<Value>(), "disputes": disputes.collect::<Value>(),
            "transactionsCount": {"count": history.transactions.len(), "precision": "EXACT"},
        });
        let mut render_field = |name: &str, render: &dyn Fn() -> Value| {
            if is_selected(name) {
                order[name] = render();
            }
        };
        render_field("billingAddress", &|| self.render_address(self.billing_address.as_ref()));
        render_field("shippingAddress", &|| self.render_address(self.shipping_address.as_ref()));
        render_field("lineItems", &|| self.render_lines(LineType::is_line_item));
        render_field("shippingLines", &|| {
            self.render_lines(|line_type| line_type == LineType::Shipping)
        });
        render_field("refunds", &|| {
            (1..).zip(&self.refunds).map(|(id, refund)| self.render_refund(id, refund)).collect()
        });
        render_field("transactions", &|| {
            let transactions = history.transactions.iter();
            transactions.map(|transaction| self.render_transaction(transaction)).collect()
        });
        render_field("agreements", &|| {
            let agreements = history.agreements.iter();
            render_connection(agreements.map(|agreement| self.render_agreement(agreement)))
        });
        order
    }

    fn format_id(&self, type_name: &str, local_id: u64) -> String {
        format!("gid://shopify/{type_name}/{}{local_id:04}", self.get_legacy_id())
    }

    fn render_money(&self, cents: i64) -> Value {
        let shop_cents = match self.currency {
            "EUR" => cents,
            _ => divide_rounded(cents * self.exchange_rate, 10_000),
        };
        json!({
            "presentmentMoney": {"amount": format_hundredths(cents), "currencyCode": self.currency},
            "shopMoney": {"amount": format_hundredths(shop_cents), "currencyCode": "EUR"},
        })
    }

    fn render_address(&self, address: Option<&Address>) -> Value {
        let Some(address) = address else { return Value::Null };
        let last_name = match (address.last_name, address.company) {
            (None, None) => Some(format!("Customer {}", self.customer.unwrap_or_default())),
            (last_name, _) => last_name.map(String::from),
        };
        json!({
            "company": address.company, "firstName": address.first_name, "lastName": last_name,
            "address1": address.address1, "address2": address.address2, "zip": address.zip, "city": address.city,
            "countryCodeV2": address.country.unwrap_or(self.country),
        })
    }

    fn render_tax_line(&self, tax: &Tax) -> Value {
        let percentage = format_hundredths(tax.basis_points);
        let percentage = percentage.strip_suffix('0').unwrap_or(&percentage).parse::<Number>().ok();
        json!({"ratePercentage": percentage, "channelLiable": tax.is_channel_liable, "priceSet": self.render_money(tax.amount)})
    }

    /// The identifying fields of the line of `sale`.
    fn render_line_header(&self, sale: &Sale) -> Value {
        let format_id = |type_name| {
            self.format_id(type_name, sale.line_index.map_or(0, |index| index as u64 + 1))
        };
        let name = sale.sku.to_lowercase();
        match sale.line_type {
            LineType::Shipping => json!({"id": format_id("ShippingLine"), "title": "Shipping"}),
            LineType::Duty => json!({"id": format_id("Duty")}),
            LineType::Fee => json!({"id": format_id("Fee")}),
            LineType::AdditionalFee => json!({"id": format_id("SaleAdditionalFee"), "name": name}),
            line_type => {
                json!({"id": format_id("LineItem"), "name": name, "sku": (line_type == LineType::Product).then_some(sale.sku)})
            }
        }
    }

    fn render_line(&self, line_index: Option<usize>, line: &Line) -> Value {
        let sale = self.build_sale(line_index, line);
        let mut object = self.render_line_header(&sale);
        let original_total = self.render_money(line.quantity * line.price);
        if line.line_type == LineType::Shipping {
            object["originalPriceSet"] = original_total;
        } else {
            object["quantity"] = line.quantity.into();
            object["originalTotalSet"] = original_total;
        }
        let discount = (line.discount > 0)
            .then(|| json!({"allocatedAmountSet": self.render_money(line.discount)}));
        object["discountAllocations"] = discount.into_iter().collect();
        object["taxLines"] = sale.taxes.iter().map(|tax| self.render_tax_line(tax)).collect();
        object
    }

    fn render_lines(&self, predicate: fn(LineType) -> bool) -> Value {
        let lines = (0..).zip(&self.lines).filter(|(_, line)| predicate(line.line_type));
        render_connection(lines.map(|(index, line)| self.render_line(Some(index), line)))
    }

    fn render_refund(&self, id: u64, (time, lines): &(String, Vec<Line>)) -> Value {
        let mut line_items = Vec::new();
        let mut shipping_lines = Vec::new();
        for line in lines {
            let sale = self.build_sale(None, line);
            let tax = self.render_money(sale.get_tax_total());
            if line.line_type == LineType::Shipping {
                let net = self.render_money(sale.gross - sale.get_tax_total());
                shipping_lines.push(json!({"subtotalAmountSet": net, "taxAmountSet": tax, "shippingLine": self.render_line(None, line)}));
            } else {
                let subtotal = self.render_money(line.get_subtotal());
                line_items.push(json!({"quantity": line.quantity, "subtotalSet": subtotal, "totalTaxSet": tax, "lineItem": self.render_line(None, line)}));
            }
        }
        json!({
            "id": format!("gid://shopify/Refund/{id}"), "legacyResourceId": id.to_string(), "processedAt": time,
            "totalRefundedSet": self.render_money(self.compute_gross(lines)),
            "refundLineItems": {"nodes": line_items}, "refundShippingLines": {"nodes": shipping_lines},
        })
    }

    fn render_agreement(&self, agreement: &Agreement) -> Value {
        let type_name = match agreement.reason {
            "ORDER" => "OrderAgreement",
            "ORDER_EDIT" => "OrderEditAgreement",
            "RETURN" => "ReturnAgreement",
            _ => "RefundAgreement",
        };
        let mut object = json!({
            "__typename": type_name, "id": self.format_id("SalesAgreement", agreement.id),
            "happenedAt": agreement.happened_at, "reason": agreement.reason,
        });
        object["sales"] =
            render_connection(agreement.sales.iter().map(|sale| self.render_sale(sale)));
        object
    }

    fn render_sale(&self, sale: &Sale) -> Value {
        let (type_name, line_type, line_field) = match sale.line_type {
            LineType::Product => ("ProductSale", "PRODUCT", Some("lineItem")),
            LineType::Shipping => ("ShippingLineSale", "SHIPPING", Some("shippingLine")),
            LineType::GiftCard => ("GiftCardSale", "GIFT_CARD", Some("lineItem")),
            LineType::Tip => ("TipSale", "TIP", Some("lineItem")),
            LineType::Duty => ("DutySale", "DUTY", Some("duty")),
            LineType::Fee => ("FeeSale", "FEE", Some("fee")),
            LineType::AdditionalFee => {
                ("AdditionalFeeSale", "ADDITIONAL_FEE", Some("additionalFee"))
            }
            LineType::Adjustment => ("AdjustmentSale", "ADJUSTMENT", None),
            LineType::Unknown => ("UnknownSale", "UNKNOWN", None),
        };
        let taxes = sale.taxes.iter().map(
            |tax| json!({"amount": self.render_money(tax.amount), "taxLine": self.render_tax_line(tax)}),
        );
        let mut object = json!({
            "__typename": type_name, "id": self.format_id("Sale", sale.id), "actionType": sale.action, "lineType": line_type,
            "quantity": sale.line_type.is_line_item().then_some(sale.quantity), "taxes": taxes.collect::<Value>(),
            "totalAmount": self.render_money(sale.gross), "totalTaxAmount": self.render_money(sale.get_tax_total()),
        });
        if let Some(field) = line_field {
            object[field] = self.render_line_header(sale);
        }
        object
    }

    fn render_transaction(&self, transaction: &Transaction) -> Value {
        let format_id = |id| self.format_id("OrderTransaction", id);
        json!({
            "id": format_id(transaction.id), "kind": transaction.kind, "status": transaction.status,
            "gateway": transaction.gateway, "paymentId": transaction.payment_id,
            "createdAt": transaction.created_at, "processedAt": transaction.processed_at,
            "parentTransaction": transaction.parent_id.map(|id| json!({"id": format_id(id)})),
            "amountSet": self.render_money(transaction.amount),
            "amountRoundingSet": transaction.cash_rounding.map(|cents| self.render_money(cents)),
        })
    }
}

fn render_connection(nodes: impl Iterator<Item = Value>) -> Value {
    Value::from_iter([("nodes", nodes.collect::<Value>())])
}

fn format_hundredths(number: i64) -> String {
    let sign = if number < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}", number.abs() / 100, number.abs() % 100)
}

fn get_financial_status(history: &History) -> &'static str {
    let has_kind = |kind| {
        (history.transactions.iter())
            .any(|transaction| transaction.kind == kind && transaction.status == "SUCCESS")
    };
    match history.get_net_payment() {
        0 if has_kind("REFUND") => "REFUNDED",
        0 if has_kind("VOID") => "VOIDED",
        0 if has_kind("AUTHORIZATION") => "AUTHORIZED",
        0 if history.get_sales_total() > 0 => "PENDING",
        _ if has_kind("REFUND") => "PARTIALLY_REFUNDED",
        paid if paid < history.get_sales_total() => "PARTIALLY_PAID",
        _ => "PAID",
    }
}
