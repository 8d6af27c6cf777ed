use crate::support::{assert_mentions, csv};

#[test]
fn a_header_alone_is_zero_rows_but_an_empty_file_is_an_error() {
    let table = csv("id;name\r\n").open().unwrap();
    assert_eq!((table.columns(), table.len()), (&["id".to_owned(), "name".to_owned()][..], 0));
    for text in ["", "\n\n", "\u{feff}"] {
        assert_mentions(&csv(text).error(), &["no header"]);
    }
}

#[test]
fn titles_and_comments_above_the_header_are_skipped() {
    for above in [
        "Orders\n",
        "Orders;;\n;;\n",
        "Orders, January, all shops\n\n",
        "# Exported: today\n# By: me; you; them; others\n",
        "Shop;North\n\n",
        "name\n",
    ] {
        for wanted in [&[][..], &["NAME"]] {
            let sample = csv(format!("{above}id;name;n\n1;x;2\n")).wanting(wanted);
            assert_eq!(sample.rows(), [r#"{"id":1,"name":"x","n":2}"#], "{above:?} {wanted:?}");
        }
    }
}

#[test]
fn wanted_names_or_the_option_find_a_header_that_shape_cannot() {
    let text = "Shop,North\nid,name\n1,x\n";
    assert_eq!(csv(text).wanting(&["id"]).rows(), [r#"{"id":1,"name":"x"}"#]);
    assert_eq!(csv(text).wanting(&["id"]).open().unwrap().header_line(), Some(2));
    let stray_quote = csv(format!("\"Report\n{text}"));
    assert_eq!(stray_quote.with(|o| o.header_line = Some(3)).rows(), [r#"{"id":1,"name":"x"}"#]);
    assert_mentions(&csv(text).with(|o| o.header_line = Some(9)).error(), &["line 9", "--header-line"]);
}

#[test]
fn a_header_is_not_mistaken_for_a_title() {
    assert_eq!(csv(",name\nx,y\n").rows(), [r#"{"column_1":"x","name":"y"}"#]);
    assert_eq!(csv("#,name\nx,y\n").rows(), [r##"{"#":"x","name":"y"}"##]);
    assert_eq!(csv("amount\n1,5\n2,5\n").rows(), [r#"{"amount":1.5}"#, r#"{"amount":2.5}"#]);
    assert_eq!(csv("a,b\n\nx,y,z\nu,v\n").open().unwrap().columns(), ["a", "b"]);
    assert_eq!(csv("a,b\nx,y,z\n").open().unwrap().columns(), ["a", "b"]);
}

#[test]
fn repeated_and_missing_names_lose_no_value() {
    let rows = csv("a, a ,a_2,,,a\n1,2,3,4,,6\n").rows();
    assert_eq!(rows, [r#"{"a":1,"a_3":2,"a_2":3,"column_4":4,"a_4":6}"#]);
}

#[test]
fn a_value_equal_to_the_only_name_is_kept() {
    assert_eq!(csv("type\ntype\n").rows(), [r#"{"type":"type"}"#]);
}

#[test]
fn a_column_is_found_despite_case_and_spacing_unless_that_is_ambiguous() {
    let table = csv("Case\u{a0}ID ,Name,NAME,start_time\n").open().unwrap();
    let index = |name| table.column(name).unwrap().index();
    assert_eq!([" case  id", "Name", "NAME", "Start Time"].map(index), [0, 1, 2, 3]);
    assert_mentions(&table.column("name").unwrap_err().to_string(), &["\"Name\", \"NAME\"", "exactly"]);
    assert_mentions(&table.column("end").unwrap_err().to_string(), &["\"end\"", "\"start_time\""]);
}

#[test]
fn a_header_that_comes_again_in_another_order_stops_the_file() {
    assert_mentions(&csv("id,step,n\n1,A,1\nstep,ID,n\nB,2,2\n").error(), &["line 3", "another order"]);
}
